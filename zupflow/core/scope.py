"""The tenant scope: organization id, environment and optional workspace id."""

from functools import cached_property
from typing import Literal

from msgspec import Struct

Environment = Literal["sandbox", "production"]


class Scope(Struct, frozen=True, cache_hash=True, dict=True):
    """An organization, one of its environments, or one workspace. Absent parts are empty."""

    organization_id: str
    environment: str = ""
    workspace_id: str = ""

    @cached_property
    def row(self) -> tuple[str, str, str]:
        """The values of the three scope columns that every tenant table has."""
        return self.organization_id, self.environment, self.workspace_id

    @cached_property
    def shared(self) -> "Scope":
        """The environment, which holds what all of its workspaces share."""
        return Scope(self.organization_id, self.environment)

    @property
    def organization(self) -> "Scope":
        """The scope of the whole organization."""
        return Scope(self.organization_id)

    def workspace(self, workspace_id: str | None) -> "Scope":
        """Return the scope of `workspace_id` in this environment, or the shared scope for None."""
        return Scope(self.organization_id, self.environment, workspace_id or "")

    @property
    def tenant(self) -> str:
        """The unit among which capacity is shared fairly."""
        return self.workspace_id or f"{self.organization_id}/{self.environment}"

    @property
    def storage_prefix(self) -> str:
        """A prefix for flat keyspaces. No scope's prefix begins with another's."""
        if self.workspace_id:
            return f"org/{self.organization_id}/w/{self.workspace_id}/"
        if self.environment:
            return f"org/{self.organization_id}/e/{self.environment}/"
        return f"org/{self.organization_id}/o/"


SYSTEM = Scope("")
"""The scope of data that belongs to the deployment and not to a tenant."""
