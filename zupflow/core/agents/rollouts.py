"""The assignment of sessions to the version that is being rolled out."""

import hashlib

from msgspec import Struct


class Rollout(Struct, frozen=True):
    """`percent` of an agent's sessions run `version` in place of the live version."""

    version: int
    percent: int

    def select_version(self, agent_id: str, live_version: int, session_key: str) -> int:
        """Return the version of `agent_id` for `session_key`.

        A session that has `version` keeps it when `percent` rises. `live_version` salts the hash,
        so that successive releases are not tried on the same sessions.
        """
        text = f"{agent_id}/{live_version}/{session_key}"
        bucket = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) % 100
        return self.version if bucket < self.percent else live_version
