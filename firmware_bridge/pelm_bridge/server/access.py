"""One request as a handler sees it."""

from dataclasses import dataclass

from pelm_bridge.policy import Policy
from pelm_bridge.server.fields import Fields, malformed
from pelm_bridge.wire.errors import denial
from pelm_bridge.wire.numbers import Rc
from pelm_bridge.wire.signing import Signature


@dataclass
class Request:
    """A handler calls the `need_` method for what it is about to do, which refuses it if that is not allowed."""

    fields: Fields
    identity: bytes | None
    """A hash of the `rid`, the command and its arguments: the same for a request and its retries."""
    page: int
    policy: Policy
    signature: Signature
    guarded: bool = False
    """Whether it needed the key, as asking after its job then does."""

    def need_key(self) -> None:
        self.policy.check_key(self.signature)
        self.guarded = True

    def need_writing(self) -> None:
        if self.policy.read_only:
            raise denial(Rc.READ_ONLY)
        self.need_key()

    def need_change(self) -> bytes:
        """Returns the id that the store commits with the change, so that it acts once."""
        self.need_writing()
        if self.identity is None:
            raise malformed("rid", "is missing, and a change needs it to act only once")
        return self.identity

    def need_sharing(self) -> None:
        if not self.policy.share:
            raise denial(Rc.NOT_SHARED)
        self.need_key()

    def need_snapshots(self) -> None:
        if not self.policy.snapshots:
            raise denial(Rc.NOT_PERMITTED)
        self.need_key()
