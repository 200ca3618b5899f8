"""What the demo prints: headings, labelled rows, and the events of a run and its children."""

from rich.console import Console
from rich.text import Text

from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.testing.harness import Api

console = Console(highlight=False, markup=False, soft_wrap=True)


class RunTreePrinter:
    """Prints each event of the run `root_run_id` and of its descendants once."""

    def __init__(self, workspace: Api, root_run_id: str) -> None:
        self._workspace = workspace
        self._root_run_id = root_run_id
        self._printed_sequences: dict[str, int] = {}

    async def print_new_events(self) -> None:
        """Print the events that were committed since the previous call, oldest first."""
        workspace, events = self._workspace, []
        descendants = (await workspace.get("/runs", root_run_id=self._root_run_id))["data"]
        for run in [await workspace.get(f"/runs/{self._root_run_id}"), *descendants]:
            agent_name = (await workspace.get(f"/agents/{run['agent_id']}"))["name"]
            after = self._printed_sequences.get(run["id"], 0)
            for event in (await workspace.get(f"/runs/{run['id']}/events", after=after))["data"]:
                self._printed_sequences[run["id"]] = event["sequence"]
                events.append((agent_name, event))
        for agent_name, event in sorted(events, key=lambda item: item[1]["created_at"]):
            if "descendant_run_id" not in event["data"]:  # A parent mirrors approval events.
                _print_event(agent_name, event["type"], event["data"])


def _print_event(agent_name: str, event_type: str, data: Json) -> None:
    match event_type:
        case "tool_call.started":
            print_row(f"{agent_name} calls", _format_call(data))
        case "tool_call.completed" | "tool_call.failed" | "tool_call.unknown":
            print_row(f"{agent_name} gets", data["result"].partition("\n\n")[0].replace("\n", ": "))
        case "approval.requested":
            text = f"{_format_call(data)}, and waits for a person"
            print_row(f"{agent_name} asks", text, "yellow")
        case "approval.resolved":
            print_row("decision", data["decision"], "green")


def _format_call(data: Json) -> str:
    return f"{data['tool']} {json_codec.encode(data['arguments'])}"


def print_answer(run: Json) -> None:
    """Print the output of the completed `run`, and the sources that it cites."""
    print_row("Support says", run["output"])
    for citation in run["citations"]:
        print_row(f"source [{citation['number']}]", f"{citation['title']}, {citation['heading']}")


def print_heading(title: str) -> None:
    """Print `title` in bold, after an empty line."""
    console.print(f"\n{title}", style="bold")


def print_row(label: str, text: str, style: str = "cyan") -> None:
    """Print `label` in `style`, and `text` in the second column."""
    console.print(Text.assemble((f"  {label:<16}", style), text))
