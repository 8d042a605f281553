"""Checks that a pod outlasts two failed prepares. docs/scripting.md has the set-up."""

import json
import subprocess
import uuid
from collections.abc import Iterator
from typing import Any

import pytest

WORKLOAD = """
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: gpu}
spec:
  devices:
    requests: [{name: gpu, exactly: {deviceClassName: fake-gpu}}]
---
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  nodeSelector: {kubernetes.io/hostname: fleet-1}
  tolerations: [{key: wasdra.local/fleet, operator: Exists}]
  resourceClaims: [{name: gpu, resourceClaimName: gpu}]
  containers: [{name: main, image: none, resources: {claims: [{name: gpu}]}}]
"""


def run(command: str, stdin: str = "") -> str:
    return subprocess.check_output(command.split(), input=stdin, text=True)


def wasdra(arguments: str) -> Any:
    return json.loads(run(f"wasdra {arguments} -o json"))


@pytest.fixture
def namespace() -> Iterator[str]:
    name = f"test-{uuid.uuid4().hex[:8]}"
    run(f"kubectl create namespace {name}")
    run(f"kubectl -n {name} wait --for=create serviceaccount/default --timeout=2m")
    yield name
    run(f"kubectl delete namespace {name} --wait=false")


@pytest.fixture
def fault(namespace: str) -> Iterator[str]:
    rule = f"prepare --error injected --times 2 --namespace {namespace}"
    rule_id = wasdra(f"fault add {rule} --node fleet-1")["id"]
    yield rule_id
    run(f"wasdra fault remove {rule_id}")


def test_a_pod_outlasts_two_failed_prepares(namespace: str, fault: str) -> None:
    run(f"kubectl -n {namespace} apply -f -", WORKLOAD)

    prepares = f"calls --point prepare --namespace {namespace}"
    failed = wasdra(f"{prepares} --outcome error --wait --count 2")["calls"]
    assert [call["node"] for call in failed] == ["fleet-1", "fleet-1"]
    assert failed[0]["claims"][0]["error"] == "injected"
    assert failed[0]["faults"] == [{"effect": "error", "label": fault}]

    run(f"kubectl -n {namespace} wait --for=condition=Ready pod/train --timeout=2m")
    [count] = wasdra(f"{prepares} --counts")["counts"]
    assert (count["errors"], count["ok"]) == (2, 1)
