"""The client resources for datasets, their cases, and evaluations."""

from zupflow.client.operations import NO_CONTENT, ApiResource, M, define_call, define_list
from zupflow.core.evaluations import datasets, records
from zupflow.core.evaluations.datasets import Case, Dataset
from zupflow.core.evaluations.records import Evaluation
from zupflow.core.evaluations.reports import EvaluationReport
from zupflow.core.records import PageQuery

_DATASET = "O|W/datasets/{id}"
_CASE = f"{_DATASET}/cases/{{id}}"
_EVALUATION = "O|W/evaluations/{id}"


class DatasetsResource(ApiResource[M]):
    create = define_call("POST O|W/datasets", Dataset, datasets.NewDataset)
    list = define_list("GET O|W/datasets", Dataset, PageQuery)
    get = define_call(f"GET {_DATASET}", Dataset).by_id()
    update = define_call(f"PATCH {_DATASET}", Dataset, datasets.DatasetChange).by_id()
    delete = define_call(f"DELETE {_DATASET}", NO_CONTENT).by_id()
    import_cases = define_call(
        f"POST {_DATASET}/import", datasets.ImportCounts, datasets.CaseImport
    ).by_id()


class CasesResource(ApiResource[M]):
    create = define_call(f"POST {_DATASET}/cases", Case, datasets.NewCase).by_id()
    list = define_list(f"GET {_DATASET}/cases", Case, PageQuery).by_id()
    get = define_call(f"GET {_CASE}", Case).by_id().by_id()
    update = define_call(f"PATCH {_CASE}", Case, datasets.CaseChange).by_id().by_id()
    delete = define_call(f"DELETE {_CASE}", NO_CONTENT).by_id().by_id()


class EvaluationsResource(ApiResource[M]):
    create = define_call("POST O|W/evaluations", Evaluation, records.NewEvaluation)
    list = define_list("GET O|W/evaluations", Evaluation, records.EvaluationQuery)
    get = define_call(f"GET {_EVALUATION}", Evaluation).by_id()
    report = define_call(f"GET {_EVALUATION}/report", EvaluationReport).by_id()
    results = define_list(
        f"GET {_EVALUATION}/results", records.EvaluationResult, records.ResultQuery
    ).by_id()
    cancel = define_call(f"POST {_EVALUATION}/cancel", Evaluation).by_id()
    delete = define_call(f"DELETE {_EVALUATION}", NO_CONTENT).by_id()
