import shutil

import pytest

from tests.support.commands import ROOT
from tests.support.manifests import SECRETS


def refund_order(amount: int) -> str:
    return "refunded"


@pytest.fixture
def file(cli, tmp_path):
    cli.env |= SECRETS
    cli.zf.tools.add("shop", refund_order)
    shutil.copy(ROOT / "examples/welcome.yaml", tmp_path)
    return tmp_path / shutil.copy(ROOT / "examples/zupflow.yaml", tmp_path)
