"""What the network costs: an answer over HTTP against `Learner.predict`, many clients at once, and memory.

    python -m benchmarks.http_api

The server runs in another process, on loopback. Linux only.
"""

import http.client
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.harness import arguments
from benchmarks.served import served
from pelm import Learner
from pelm_bridge import Client
from pelm_export import backbone_file

KEY = "a key for this benchmark alone"
CLIENTS, PICTURES = 16, 60


def ask(connection: http.client.HTTPConnection, picture: bytes) -> str:
    connection.request("POST", "/api/v1/predict", picture, {"Authorization": f"Bearer {KEY}"})
    return json.load(connection.getresponse())[0]["best"]


def median_ms(ways: dict[str, Callable[[bytes], object]], pictures: list[bytes]) -> dict[str, float]:
    """The ways take turns at each picture, so that a busy spell falls on them all."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for picture in pictures:
        for name, way in ways.items():
            # Long enough for the last runtime's threads to stop spinning.
            time.sleep(0.03)
            start = time.perf_counter()
            way(picture)
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(taken) for name, taken in times.items()}


def main() -> None:
    given = arguments(__doc__).parse_args()
    classes = sorted((given.data / "grocery/train").iterdir())[::4]
    tests = sorted(file for folder in classes for file in (given.data / "grocery/test" / folder.name).iterdir())
    pictures = [file.read_bytes() for file in tests[:: len(tests) // PICTURES][:PICTURES]]
    threads = ("--threads", str(given.threads))
    with tempfile.TemporaryDirectory() as scratch:
        store, key_file = Path(scratch, "store"), Path(scratch, "key")
        key_file.write_text(KEY)
        with Learner.create(store, backbone_file(), threads=given.threads) as local:
            local.learn([(file, folder.name) for folder in classes for file in sorted(folder.iterdir())[:5]])
            expected = [local.predict(picture)[0].best for picture in pictures]
            local.solve()
            with served(store, *threads) as device:
                device.client.predict(pictures)
                line_mib = device.resident_mib()
            with served(store, *threads, "--listen", "127.0.0.1:0", key_file=key_file) as device:
                address = device.url.removeprefix("http://")
                with (
                    closing(http.client.HTTPConnection(address)) as plain,
                    Client(device.url, key_file=key_file) as own,
                ):
                    ways = {
                        "Learner": local.predict,
                        "HTTP": lambda picture: ask(plain, picture),
                        "Client": own.predict,
                    }
                    times = median_ms(ways, pictures)
                for name, ms in times.items():
                    print(f"{name}: {ms:.1f} ms an answer, {ms / times['Learner']:.2f} times Learner.predict")
                print(f"Listening adds {device.resident_mib() - line_mib:.1f} MiB to the line's {line_mib:.1f}")

                def ask_all(_: int) -> list[str]:
                    with closing(http.client.HTTPConnection(address)) as connection:
                        return [ask(connection, picture) for picture in pictures]

                peak_mib, start = device.peak_mib(), time.perf_counter()
                with ThreadPoolExecutor(CLIENTS) as pool:
                    same = sum(answers == expected for answers in pool.map(ask_all, range(CLIENTS)))
                print(
                    f"{CLIENTS} clients at once: {same} got Learner's answers, "
                    f"{CLIENTS * PICTURES / (time.perf_counter() - start):.0f} answers a second, "
                    f"and the peak rose from {peak_mib:.1f} to {device.peak_mib():.1f} MiB"
                )


if __name__ == "__main__":
    main()
