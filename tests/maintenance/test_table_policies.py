"""Every table declares an export, erasure and retention policy that fits its schema."""

from zupflow.adapters.sql.engine import catalog
from zupflow.adapters.sql.maintenance.export_readers import ColumnReader
from zupflow.adapters.sql.maintenance.policies import EXPIRES, TABLE_POLICIES, Erasure


def test_every_table_has_a_policy():
    assert set(TABLE_POLICIES) == set(catalog.get_tables()), "Update policies.TABLE_POLICIES."


def test_policies_name_existing_columns():
    for name, table in catalog.get_tables().items():
        policy = TABLE_POLICIES[name]
        if isinstance(policy.export, ColumnReader):
            assert set(policy.export.columns.split(", ")) <= set(table.columns), name
        if policy.retention is EXPIRES:
            assert "expires_at" in table.columns, name
        if policy.erasure is Erasure.WITH_RUNS and name != "runs":
            assert "run_id" in table.columns, name


def test_exported_and_erased_tables_have_a_workspace_index():
    for name, table in catalog.get_tables().items():
        policy = TABLE_POLICIES[name]
        if isinstance(policy.export, ColumnReader) or policy.erasure is Erasure.DELETE:
            assert table.workspace_index, name


def test_tables_without_workspace_rows_are_not_exported():
    for name, policy in TABLE_POLICIES.items():
        assert not (policy.export and policy.erasure is Erasure.NO_WORKSPACE_ROWS), name
