/* Opens a gate for each bolt that is put down in front of the camera, and teaches by three buttons.
 *
 * On the Raspberry Pi:  pelm serve parts --port /dev/serial0 --camera 0=picamera
 * Cross RX and TX, and join the grounds. A 5 V board needs a level shifter, since the Pi's pins take only 3.3 V.
 * Each button goes between its pin and ground. The LED is lit while the device does not answer, or its camera fails.
 */
#include <EEPROM.h>
#include <Pelm.h>

const uint8_t GATE = 8, TEACH_BOLT = 2, TEACH_EMPTY = 3, UNDO = 4;
const uint32_t CAMERA = 0, FRAMES = 10, INTERVAL_MS = 200;

pelm_client client;
pelm_watch watch = {CAMERA};
pelm_event event;

// These boards keep their EEPROM in flash. It reads nothing before `begin`, and keeps nothing without `commit`.
#if defined(ESP32) || defined(ARDUINO_ARCH_ESP32) || defined(ESP8266) || defined(ARDUINO_ARCH_RP2040)
#define EEPROM_IN_FLASH
#endif

// Seeds the request ids, which must differ after each reset. A seed of 0 would be ignored.
uint32_t countThisStart() {
    uint32_t starts = 0;
#ifdef EEPROM_IN_FLASH
    EEPROM.begin(256);
#endif
    EEPROM.get(0, starts);
    if (++starts == 0) starts = 1;
    EEPROM.put(0, starts);
#ifdef EEPROM_IN_FLASH
    EEPROM.commit();
#endif
    return starts;
}

bool wasPressed(uint8_t button) {
    if (digitalRead(button) == HIGH) return false;
    while (digitalRead(button) == LOW) delay(20);
    return true;
}

void setup() {
    pinMode(GATE, OUTPUT);
    pinMode(LED_BUILTIN, OUTPUT);
    pinMode(TEACH_BOLT, INPUT_PULLUP);
    pinMode(TEACH_EMPTY, INPUT_PULLUP);
    pinMode(UNDO, INPUT_PULLUP);
    Serial.begin(115200);
    randomSeed(countThisStart());
    pelm_begin(&client, Serial);
    client.timeout_ms = 5000;
}

void loop() {
    pelm_enrolment taught;
    pelm_removal removed;
    if (wasPressed(TEACH_BOLT)) pelm_enroll_camera(&client, "bolt", CAMERA, FRAMES, INTERVAL_MS, &taught);
    if (wasPressed(TEACH_EMPTY)) pelm_enroll_background(&client, "tray", CAMERA, FRAMES, INTERVAL_MS, &taught);
    if (wasPressed(UNDO)) pelm_undo(&client, &removed);

    const int rc = pelm_next_event(&client, &watch, &event);
    digitalWrite(LED_BUILTIN, rc != PELM_OK && rc != PELM_NO_EVENT);
    if (rc == PELM_OK && event.state == PELM_KNOWN && !strcmp(event.label, "bolt")) {
        digitalWrite(GATE, HIGH);
        delay(200);
        digitalWrite(GATE, LOW);
    }
}
