"""Parameter serialization, for the combinations of style and `explode` that OpenAPI defines."""

import random
from urllib.parse import unquote

import httpx
import pytest

from zupflow.core.errors import ValidationError
from zupflow.core.openapi.operations import HttpOperation, HttpParameter
from zupflow.core.openapi.requests import build_request

VALUES = ("a b", [1, "x,y"], {"k": True, "n": 2.0})


@pytest.mark.parametrize(
    ("location", "style", "explode", "expected"),
    [
        ("path", "simple", False, ["a%20b", "1,x%2Cy", "k,true,n,2"]),
        ("path", "simple", True, ["a%20b", "1,x%2Cy", "k=true,n=2"]),
        ("path", "label", False, [".a%20b", ".1,x%2Cy", ".k,true,n,2"]),
        ("path", "label", True, [".a%20b", ".1.x%2Cy", ".k=true.n=2"]),
        ("path", "matrix", False, [";v=a%20b", ";v=1,x%2Cy", ";v=k,true,n,2"]),
        ("path", "matrix", True, [";v=a%20b", ";v=1;v=x%2Cy", ";k=true;n=2"]),
        ("query", "form", False, ["?v=a%20b", "?v=1,x%2Cy", "?v=k,true,n,2"]),
        ("query", "form", True, ["?v=a%20b", "?v=1&v=x%2Cy", "?k=true&n=2"]),
        ("query", "spaceDelimited", False, ["?v=a%20b", "?v=1%20x%2Cy", "?v=k%20true%20n%202"]),
        ("query", "pipeDelimited", False, ["?v=a%20b", "?v=1%7Cx%2Cy", "?v=k%7Ctrue%7Cn%7C2"]),
        (
            *("query", "deepObject", True),
            ["?v=a%20b", "?v%5B0%5D=1&v%5B1%5D=x%2Cy", "?v%5Bk%5D=true&v%5Bn%5D=2"],
        ),
        ("header", "simple", False, ["a b", "1,x,y", "k,true,n,2"]),
        ("header", "simple", True, ["a b", "1,x,y", "k=true,n=2"]),
    ],
)
def test_value_is_serialized_in_its_style(location, style, explode, expected):
    path = "/{v}" if location == "path" else "/"
    operation = HttpOperation("GET", path, (HttpParameter("v", location, style, explode),))
    requests = [build_request(operation, {"v": value}) for value in VALUES]
    assert [request.headers.get("v", request.target[1:]) for request in requests] == expected


def test_exploded_object_cannot_set_another_parameter():
    parameters = HttpParameter("filter", "query"), HttpParameter("customer_id", "query")
    operation = HttpOperation("GET", "/", parameters)
    with pytest.raises(ValidationError, match="customer_id"):
        build_request(operation, {"filter": {"customer_id": "other"}, "customer_id": "own"})


def test_no_path_argument_changes_the_host_or_leaves_its_segment():
    rng, sent_count = random.Random(1), 0
    fragments = [*"./\\?#@:;%\n a", "..", "%2e", "%2F", "//other.example", "{credential}"]
    operation = HttpOperation("GET", "/a/{v}/b", (HttpParameter("v", "path", "simple", False),))
    for _ in range(2000):
        value = "".join(rng.choices(fragments, k=rng.randint(0, 4)))
        try:
            request = build_request(operation, {"v": value}, allow_path_slashes=True)
        except ValidationError:
            continue
        if any(separator in value for separator in ("/", "\\", "%2F")):
            with pytest.raises(ValidationError, match="slash"):
                build_request(operation, {"v": value})
        url = httpx.URL("https://api.example/v1" + request.target)
        *prefix, segment, suffix = url.raw_path.decode().split("/")
        assert (url.host, prefix, suffix) == ("api.example", ["", "v1", "a"], "b")
        assert unquote(segment) == value and ".." not in value.replace("\\", "/").split("/")
        sent_count += 1
    assert sent_count > 1000
