"""The C client as an Arduino library, built for an Uno from Debian's core with the flags of its platform.txt."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import pelm
from tests.helpers import ROOT, need

AVR = Path("/usr/share/arduino/hardware/arduino/avr")
LIBRARY = ROOT / "firmware_bridge/c"
UNO = ["-mmcu=atmega328p", "-DF_CPU=16000000L", "-DARDUINO=10819", "-DARDUINO_AVR_UNO", "-DARDUINO_ARCH_AVR"]
FLASH_BYTES, RAM_BYTES = 32_256, 2048
STACK_BYTES = 350
"""What must stay free: the deepest call, an interrupt on top of it, and a margin."""


def test_the_sketch_compiles_links_and_fits_an_atmega328p(tmp_path):
    need(shutil.which("avr-g++") and AVR.is_dir(), "needs gcc-avr, avr-libc and arduino-core-avr")
    core = AVR / "cores/arduino"
    includes = [f"-I{folder}" for folder in (core, AVR / "variants/standard", AVR / "libraries/EEPROM/src", LIBRARY)]
    shared = [*UNO, *includes, "-Os", "-ffunction-sections", "-fdata-sections", "-c"]

    def build(compiler, *arguments):
        return subprocess.run(
            [compiler, *arguments], cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    as_cpp = ["-std=gnu++11", "-fno-exceptions", "-fno-threadsafe-statics"]
    # Only the parts of the core that the sketch needs. The library's folder is compiled whole, as the IDE does.
    core_c = [core / f"{name}.c" for name in ("wiring", "wiring_digital", "hooks")]
    core_cpp = [core / f"{name}.cpp" for name in ("main", "abi", "HardwareSerial", "HardwareSerial0", "Print", "WMath")]
    build("avr-gcc", *shared, "-std=gnu11", "-w", *core_c)
    build("avr-g++", *shared, *as_cpp, "-w", *core_cpp)
    build("avr-gcc", *shared, "-std=gnu11", "-Wall", "-Wextra", "-Werror", *LIBRARY.glob("*.c"))
    sketch = LIBRARY / "examples/Sorter/Sorter.ino"
    build("avr-g++", *shared, *as_cpp, "-Wall", "-Werror", "-include", "Arduino.h", "-x", "c++", sketch)
    build("avr-gcc", "-mmcu=atmega328p", "-Wl,--gc-sections", "-o", "sorter.elf", *tmp_path.glob("*.o"))

    text, data, bss = map(int, build("avr-size", "sorter.elf").splitlines()[1].split()[:3])
    assert text + data <= FLASH_BYTES and data + bss <= RAM_BYTES - STACK_BYTES, (text, data, bss)
    assert "pelm_next_event" in build("avr-nm", "sorter.elf")
    print(f"flash {text + data}, RAM {data + bss}")


STAND_IN_CORE = """
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <string.h>
enum { LOW, HIGH, OUTPUT, INPUT_PULLUP, LED_BUILTIN };
struct Stream { void begin(long) {} void write(const uint8_t *, size_t) {} int read() { return -1; } } Serial;
void pinMode(int, int) {} void digitalWrite(int, int) {} void delay(long) {} void yield() {}
int digitalRead(int) { return HIGH; } uint32_t millis() { return 0; } long random(long) { return 1; }
void randomSeed(unsigned long seed) { printf("%lu ", seed); }
struct {
    uint32_t flash = 0xffffffff, copy = 0;
    bool begun = false;
    void begin(size_t) { begun = true, copy = flash; }
    void get(int, uint32_t &value) { if (begun) value = copy; }
    void put(int, uint32_t value) { if (begun) copy = value; }
    void commit() { if (begun) flash = copy; }
} EEPROM;
void setup();
int main() { for (int start = 0; start < 3; start++) EEPROM.begun = false, setup(); }
"""


@pytest.mark.parametrize("board", ["ESP32", "ARDUINO_ARCH_RP2040"])
def test_the_sketchs_seed_is_new_at_each_start_where_the_eeprom_is_in_flash(tmp_path, board):
    need(shutil.which("c++"), "needs a C++ compiler")
    (tmp_path / "Arduino.h").write_text(STAND_IN_CORE)
    (tmp_path / "EEPROM.h").write_text("#include <Arduino.h>")
    sources = ["-x", "c++", LIBRARY / "examples/Sorter/Sorter.ino", "-x", "c", LIBRARY / "pelm_client.c"]
    subprocess.run(["c++", f"-D{board}", f"-I{tmp_path}", f"-I{LIBRARY}", *sources, "-o", tmp_path / "s"], check=True)
    assert subprocess.check_output([tmp_path / "s"]).split() == [b"1", b"2", b"3"]


def test_the_librarys_version_is_pelms():
    assert re.search(r"^version=(.*)", (LIBRARY / "library.properties").read_text(), re.M)[1] == pelm.__version__
