"""The dataset store."""

from collections.abc import Sequence

from msgspec.structs import replace

from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
)
from zupflow.adapters.sql.engine.records import (
    IN_ENVIRONMENT,
    IN_SCOPE,
    ScopeFilter,
    Where,
    in_scope,
    with_shared,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.evaluations.replays import get_recordable_snapshot
from zupflow.adapters.sql.evaluations.rows import CASES, DATASETS, build_origin_columns
from zupflow.adapters.sql.runs.feedback_rows import list_run_feedback
from zupflow.core.errors import Conflict, Forbidden, NotFound, ValidationError
from zupflow.core.evaluations import datasets
from zupflow.core.evaluations.datasets import (
    Case,
    CaseChange,
    CaseId,
    Dataset,
    DatasetChange,
    DatasetId,
    ImportCounts,
    NewCase,
    NewDataset,
)
from zupflow.core.evaluations.recordings import Recording
from zupflow.core.formats import json_codec
from zupflow.core.records import Page, PageQuery, apply_patch, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

_MAX_GENERATED_NAME_CHARACTERS = 80


def select_visible_cases(scope: Scope) -> Where:
    """Return the condition for the cases that `scope` sees in a dataset that it may read."""
    return with_shared(scope) if scope.workspace_id else with_workspaces(scope)


def _get_dataset_filter(caller: Caller) -> ScopeFilter:
    return in_scope if caller.confined else with_shared


def get_dataset(tx: Transaction, caller: Caller, dataset_id: str, *, lock: bool = False) -> Dataset:
    """Return `dataset_id` if `caller` may read it, or else raise `NotFound`."""
    return DATASETS.get(tx, caller.scope, dataset_id, _get_dataset_filter(caller), lock=lock)


def _load_case(tx: Transaction, scope: Scope, case_id: str) -> Case:
    return CASES.get(tx, scope, case_id, select_visible_cases)


class SqlDatasetStore(SqlStore):
    """The SQL implementation of `DatasetStore`."""

    @audited_write("dataset.created", target=AuditTarget.RESULT)
    def create_dataset(self, tx: Transaction, caller: Caller, new: NewDataset) -> Dataset:
        dataset = build_record(
            Dataset,
            new,
            id=tx.new_id(DatasetId),
            workspace_id=caller.scope.workspace_id or None,
            created_at=tx.now_datetime,
        )
        return DATASETS.insert(tx, caller.scope, dataset)

    @read
    def get_dataset(self, tx: Transaction, caller: Caller, dataset_id: DatasetId) -> Dataset:
        return get_dataset(tx, caller, dataset_id)

    @long_read
    def list_datasets(self, tx: Transaction, caller: Caller, query: PageQuery) -> Page[Dataset]:
        return DATASETS.list_page(tx, caller.scope, query, _get_dataset_filter(caller))

    @audited_write("dataset.updated", target=AuditTarget.RESULT)
    def update_dataset(
        self, tx: Transaction, caller: Caller, dataset_id: DatasetId, change: DatasetChange
    ) -> Dataset:
        dataset = get_dataset(tx, caller, dataset_id, lock=True)
        _require_owner(caller, dataset.workspace_id)
        return DATASETS.update(tx, caller.scope, apply_patch(dataset, change))

    @audited_write("dataset.deleted", target="dataset_id")
    def delete_dataset(self, tx: Transaction, caller: Caller, dataset_id: DatasetId) -> None:
        _require_owner(caller, get_dataset(tx, caller, dataset_id, lock=True).workspace_id)
        DATASETS.delete(tx, caller.scope, dataset_id)
        sql = f"DELETE FROM dataset_cases WHERE dataset_id = ? AND {IN_ENVIRONMENT}"
        tx.execute(sql, (dataset_id, *caller.scope.row[:2]))

    @audited_write("case.created", target=AuditTarget.RESULT, load_result=_load_case)
    def create_case(
        self,
        tx: Transaction,
        caller: Caller,
        dataset_id: DatasetId,
        new: NewCase,
        recording: Recording | None,
    ) -> Case:
        get_dataset(tx, caller, dataset_id, lock=True)
        if recording:
            case = _build_recorded_case(tx, caller.scope, dataset_id, new, recording)
        else:
            case = _build_declared_case(tx, caller.scope, dataset_id, new)
        _require_unused_name(tx, caller.scope, case)
        _insert_case(tx, caller.scope, case, recording)
        _require_capacity(tx, caller.scope, dataset_id)
        return case

    @audited_write("cases.imported", target="dataset_id")
    def import_cases(
        self,
        tx: Transaction,
        caller: Caller,
        dataset_id: DatasetId,
        cases: Sequence[NewCase],
        prune: bool,
    ) -> ImportCounts:
        get_dataset(tx, caller, dataset_id, lock=True)
        scope, counts = caller.scope, ImportCounts()
        sql = (
            f"SELECT body FROM dataset_cases WHERE dataset_id = ? AND {IN_SCOPE} "
            "AND root_run_id IS NULL"
        )
        stored_cases = (
            CASES.decode(body) for (body,) in tx.fetch_all(sql, (dataset_id, *scope.row))
        )
        unlisted = {case.name: case for case in stored_cases}
        for new in cases:
            case = _build_declared_case(tx, scope, dataset_id, new)
            if old := unlisted.pop(case.name, None):
                case.id, case.created_at = old.id, old.created_at
                if json_codec.encode(case) == json_codec.encode(old):
                    counts.unchanged += 1
                    continue
                CASES.delete(tx, scope, old.id)
                counts.updated += 1
            else:
                _require_unused_name(tx, scope, case)
                counts.created += 1
            _insert_case(tx, scope, case)
        for case in unlisted.values() if prune else ():
            CASES.delete(tx, scope, case.id)
            counts.deleted += 1
        _require_capacity(tx, scope, dataset_id)
        return counts

    @long_read
    def get_case(
        self, tx: Transaction, caller: Caller, dataset_id: DatasetId, case_id: CaseId
    ) -> Case:
        return _get_case(tx, caller, dataset_id, case_id)

    @long_read
    def list_cases(
        self, tx: Transaction, caller: Caller, dataset_id: DatasetId, query: PageQuery
    ) -> Page[Case]:
        get_dataset(tx, caller, dataset_id)
        return CASES.list_page(tx, caller.scope, query, select_visible_cases, dataset_id=dataset_id)

    @audited_write("case.updated", target=AuditTarget.RESULT, load_result=_load_case)
    def update_case(
        self,
        tx: Transaction,
        caller: Caller,
        dataset_id: DatasetId,
        case_id: CaseId,
        change: CaseChange,
    ) -> Case:
        old = _get_case(tx, caller, dataset_id, case_id, lock=True)
        _require_owner(caller, old.workspace_id)
        case = apply_patch(old, change)
        if case.input != old.input and not case.input.strip():
            raise ValidationError.from_field("input", "Must not be blank.")
        if case.name != old.name:
            _require_unused_name(tx, caller.scope, case)
        return CASES.update(tx, caller.scope.workspace(case.workspace_id or ""), case)

    @audited_write("case.deleted", target="case_id")
    def delete_case(
        self, tx: Transaction, caller: Caller, dataset_id: DatasetId, case_id: CaseId
    ) -> None:
        case = _get_case(tx, caller, dataset_id, case_id, lock=True)
        _require_owner(caller, case.workspace_id)
        CASES.delete(tx, caller.scope.workspace(case.workspace_id or ""), case_id)


def _require_owner(caller: Caller, workspace_id: str | None) -> None:
    if caller.scope.workspace_id and not workspace_id:
        raise Forbidden("This belongs to the organization. Change it under its organization.")


def _get_case(
    tx: Transaction, caller: Caller, dataset_id: str, case_id: str, *, lock: bool = False
) -> Case:
    get_dataset(tx, caller, dataset_id, lock=lock)
    case = CASES.get(tx, caller.scope, case_id, select_visible_cases, lock=lock)
    if case.dataset_id != dataset_id:
        raise NotFound("case", case_id, caller.scope)
    return case


def _build_declared_case(tx: Transaction, scope: Scope, dataset_id: str, new: NewCase) -> Case:
    return build_record(
        Case,
        new,
        id=tx.new_id(CaseId),
        dataset_id=dataset_id,
        workspace_id=scope.workspace_id or None,
        name=datasets.get_default_name(new),
        checks=new.checks or [],
        created_at=tx.now_datetime,
    )


def _build_recorded_case(
    tx: Transaction, scope: Scope, dataset_id: str, new: NewCase, recording: Recording
) -> Case:
    run = get_recordable_snapshot(tx, scope, new.run_id or "", lock=True).run
    summary = " ".join(run.summary.split())[:_MAX_GENERATED_NAME_CHARACTERS]
    scope, checks = scope.workspace(run.workspace_id), new.checks
    if checks is None:
        downvotes = list_run_feedback(tx, scope, run.id, PageQuery(), "down").data
        checks = datasets.suggest_checks(run, recording, downvotes)
    return replace(
        _build_declared_case(tx, scope, dataset_id, new),
        name=new.name or f"{summary} ({run.id[-6:]})",
        input=recording.queued["input"],
        user=run.user,
        context=run.context,
        tool_results=[*new.tool_results, *recording.calls],
        checks=checks,
    )


def _insert_case(
    tx: Transaction, scope: Scope, case: Case, recording: Recording | None = None
) -> None:
    columns = {}
    if recording:
        columns = build_origin_columns(recording)
        columns["recording"] = json_codec.encode(replace(recording, calls=[]))
    CASES.insert(tx, scope.workspace(case.workspace_id or ""), case, user_id=case.user, **columns)


def _require_unused_name(tx: Transaction, scope: Scope, case: Case) -> None:
    if CASES.exists(tx, scope, select_visible_cases, dataset_id=case.dataset_id, name=case.name):
        message = "The dataset already has a case with this name."
        raise Conflict(message, fields={"name": message})


def _require_capacity(tx: Transaction, scope: Scope, dataset_id: str) -> None:
    sql = f"SELECT COUNT(*) FROM dataset_cases WHERE dataset_id = ? AND {IN_ENVIRONMENT}"
    if tx.fetch_value(sql, (dataset_id, *scope.row[:2])) > datasets.MAX_CASES:
        raise Conflict(f"A dataset has at most {datasets.MAX_CASES} cases. Use another dataset.")
