"""A model's answer to a run's request, and how a step records its fallback and its output."""

from msgspec import Struct

from zupflow.core.agents.output_schemas import INVALID_OUTPUT_EVENT, OutputCheck
from zupflow.core.agents.records import RunLimits
from zupflow.core.agents.turns import Completion
from zupflow.core.runs.records import RunError
from zupflow.core.runs.step import RunStep
from zupflow.core.tenancy.usage import Charge


class ModelFailure(Struct, frozen=True):
    """Why the model named `model` gave no answer. `attempted` is false if it was only skipped."""

    model: str
    model_id: str
    error: RunError
    attempted: bool = True


class ModelAnswer(Struct):
    """The `completion` of the model `model_id`. `charge` has its name, prices and priced usage."""

    completion: Completion
    model_id: str
    charge: Charge
    skipped: list[ModelFailure] = []  # not empty if a fallback answered
    output: OutputCheck | None = None  # of a final answer, if the run has an output schema


def record_fallback(step: RunStep, answer: ModelAnswer, turn: int) -> None:
    """Emit `model.fallback` if other models were tried first, and keep the run on this one."""
    if answer.skipped:
        step.after.model_id = answer.model_id
        model = {"model": answer.charge.meter.model, "model_id": answer.model_id}
        step.emit_event("model.fallback", {"turn": turn, **model, "skipped": answer.skipped})


def apply_final_answer(step: RunStep, answer: ModelAnswer, run_limits: RunLimits) -> None:
    """Set the run's output. If it violates the schema, ask again or set the run's error."""
    run, snapshot, output, stop = step.run, step.after, answer.output, answer.completion.stop
    if not output:
        run.output, run.stop_reason = answer.completion.text, stop
        return
    if not output.error:
        run.output, run.output_json, run.stop_reason = output.text, output.value, stop
        return
    snapshot.invalid_output_count += 1
    retries = snapshot.output_retries
    will_retry = (
        stop != "refusal"
        and snapshot.invalid_output_count
        <= (run_limits.output_retries if retries is None else retries)
        and snapshot.charged_turns < run_limits.max_turns
    )
    data = {"turn": run.turns, "error": output.error, "will_retry": will_retry}
    step.emit_event(INVALID_OUTPUT_EVENT, data, True)  # With `private`, history always loads it.
    if not will_retry:
        message = (
            f"The model's answer does not fit output_schema (attempts: "
            f"{snapshot.invalid_output_count}). {output.error}"
        )
        run.stop_reason, run.error = stop, RunError("invalid_output", message)
