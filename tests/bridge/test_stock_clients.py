"""Other people's SMP clients, unmodified. smpclient rejects any key that a reply's class does not list."""

import asyncio
import os
import subprocess
from enum import IntEnum

import pytest
from smp import error, message
from smpclient import SMPClient
from smpclient.requests.os_management import EchoWrite
from smpclient.transport.serial import SMPSerialRawTransport, SMPSerialTransport
from smpclient.transport.serial.framing.cobs import Cobs

from tests.bridge.rig import served
from tests.helpers import ROOT, need

Code = IntEnum("Code", {f"E{number}": number for number in range(1, 21)})


class Failure(error.ErrorV2[Code]):
    _GROUP_ID = 77


class OldFailure(error.ErrorV1):
    _GROUP_ID = 77


class Reply(message.WriteResponse):
    _GROUP_ID = 77
    job: int | None = None
    done: int | None = None
    total: int | None = None


class Enrolled(Reply):
    added: int | None = None
    skipped: int | None = None


class Predicted(Reply):
    label: str | None = None
    best: str | None = None
    score: float | None = None


class Enroll(message.WriteRequest):
    _GROUP_ID, _COMMAND_ID, _Response, _ErrorV1, _ErrorV2 = 77, 5, Enrolled, OldFailure, Failure
    rid: bytes
    label: str
    image: bytes


class Predict(message.WriteRequest):
    _GROUP_ID, _COMMAND_ID, _Response, _ErrorV1, _ErrorV2 = 77, 7, Predicted, OldFailure, Failure
    rid: bytes
    image: bytes


@pytest.mark.parametrize("transport", [SMPSerialTransport, lambda: SMPSerialRawTransport(framing=Cobs())])
def test_smpclient_echoes_enrols_and_predicts(transport, picture_store, photos):
    async def converse(port):
        async with SMPClient(transport(), port, timeout_s=20) as client:

            async def ask(kind, file, **fields):
                request = kind(rid=os.urandom(8), image=(photos / file).read_bytes(), **fields)
                while getattr(reply := await client.request(request), "job", None):
                    pass
                return reply

            assert (await client.request(EchoWrite(d="héllo"))).r == "héllo"
            assert (await ask(Predict, "red/5.jpg")).err.rc == 13
            for label in ("red", "blue"):
                for i in range(2):
                    assert (await ask(Enroll, f"{label}/{i}.jpg", label=label)).added == 1
            assert [(await ask(Predict, f"{label}/5.jpg")).best for label in ("red", "blue")] == ["red", "blue"]

    with served(picture_store) as port:
        asyncio.run(converse(port))


@pytest.mark.slow
def test_smpmgr_echoes(vector_store):
    smpmgr = ROOT / ".ci-cache/smpmgr/bin/smpmgr"
    need(smpmgr.exists(), "needs smpmgr, which .ci/setup.d/serial.sh installs")
    with served(vector_store) as port:
        command = [smpmgr, "--port", port, "--timeout", "20", "os", "echo", "anybody-there"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "r='anybody-there'" in done.stdout, done.stdout + done.stderr
