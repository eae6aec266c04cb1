"""What the line's peer may do, and one request as a handler sees it."""

from dataclasses import dataclass, field

from pelm_bridge.device.fields import Fields, malformed
from pelm_bridge.wire.numbers import Rc, Refusal
from pelm_bridge.wire.signing import Signature


@dataclass(frozen=True)
class Policy:
    """The flags of `pelm serve` that say so."""

    read_only: bool = False
    snapshots: bool = False
    share: bool = False
    key: bytes | None = field(default=None, repr=False)

    def check_key(self, signature: Signature) -> None:
        if self.key is None or signature is Signature.GOOD:
            return
        if signature is Signature.ABSENT:
            raise Refusal(Rc.NEEDS_KEY, "The device changes and shares nothing without its key; give --key-file.")
        raise Refusal(Rc.BAD_KEY, "The device has another key; give --key-file a copy of its `pelm serve`'s file.")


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
            raise Refusal(Rc.READ_ONLY, "The device is served with --read-only; restart `pelm serve` without that.")
        self.need_key()

    def need_change(self) -> bytes:
        """Returns the id that the store commits with the change, so that it acts once."""
        self.need_writing()
        if self.identity is None:
            raise malformed("rid", "is missing, and a change needs it to act only once")
        return self.identity

    def need_sharing(self) -> None:
        if not self.policy.share:
            raise not_shared()
        self.need_key()

    def need_snapshots(self) -> None:
        if not self.policy.snapshots:
            raise Refusal(Rc.NOT_PERMITTED, "The device does not send its pictures; give `pelm serve` --snapshots.")
        self.need_key()


def not_shared() -> Refusal:
    return Refusal(Rc.NOT_SHARED, "The device gives out no embeddings or kept pictures; give `pelm serve` --share.")
