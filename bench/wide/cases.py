"""The declaration of a benchmark case."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bench.wide.remote import RemoteStubServer
from zupflow.testing import Harness

TimedOperation = Callable[[], Awaitable[object]]
CaseSetup = Callable[[Harness, RemoteStubServer, int], Awaitable[TimedOperation]]


@dataclass(frozen=True)
class BenchmarkCase:
    description: str
    sizes: tuple[int, int]
    unit: str  # What the size counts. If empty, the cost must not depend on the size.
    prepare: CaseSetup


class BenchmarkCases(list[BenchmarkCase]):
    def __call__(
        self, description: str, small: int, large: int, unit: str = ""
    ) -> Callable[[CaseSetup], CaseSetup]:
        """Register a function that takes a size and returns the function to time."""

        def register_case(prepare: CaseSetup) -> CaseSetup:
            self.append(BenchmarkCase(description, (small, large), unit, prepare))
            return prepare

        return register_case
