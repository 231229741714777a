"""The official conformance suite, run whole in each era. Only what is listed here may fall short."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import pytest

from tests.mcp.conformance_tools import registry
from tests.mcp.serving import HANDSHAKE, HERE, MODERN

PACKAGE, VERSION = "@modelcontextprotocol/conformance", "0.2.0-alpha.12"
OLDEST_NODE = 22

NOT_APPLICABLE = {
    "toolrail serves only tools": [
        "prompts-*",
        "resources-*",
        "completion-complete",
        "sep-2164-resource-not-found",
        "input-required-result-non-tool-request",
        "tasks-*",
    ],
    "a tool's log stays with the host": ["logging-set-level", "tools-call-with-logging"],
    "a tool cannot send requests of its own to the client": [
        "tools-call-sampling",
        "elicitation-sep*",
        "input-required-result-basic-*",
        "input-required-result-multi*",
        "input-required-result-capability-check",
    ],
    "it answers a question that was never asked, without state": [
        "input-required-result-ignore-extra-params"
    ],
    "streams are not resumable": ["server-sse-polling"],
}
CHECKS_NOT_APPLICABLE = {
    "toolrail serves only tools": ["sep-2549-prompts-*", "sep-2549-resources-*"],
    "no tool requires a capability of the client": [
        "sep-2575-server-rejects-undeclared-capability",
        "sep-2575-missing-capability-http-400",
    ],
}
CALLS = ["simple-text", "image", "audio", "embedded-resource", "mixed-content", "error", "with-progress"]
IN_BOTH = {
    "tools-list",
    "json-schema-2020-12",
    "dns-rebinding-protection",
    *(f"tools-call-{c}" for c in CALLS),
}
MUST_RUN = {
    MODERN: IN_BOTH | {"server-stateless", "http-header-validation", "input-required-result-tampered-state"},
    HANDSHAKE: IN_BOTH | {"server-initialize", "tools-call-elicitation"},
}


def node_version():
    if not (shutil.which("node") and shutil.which("npm")):
        return 0
    return int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"]))


@pytest.fixture(scope="module")
def suite():
    if node_version() < OLDEST_NODE:
        stop = pytest.fail if os.environ.get("TOOLRAIL_NO_SKIPS") == "1" else pytest.skip
        stop(f"the conformance suite needs npm and Node {OLDEST_NODE} or later on PATH")
    home = HERE.parents[1] / ".cache" / f"mcp-conformance-{VERSION}"
    if not home.exists():
        home.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
            fresh = Path(scratch, "suite")
            options = ["--prefix", fresh, "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]
            subprocess.run(["npm", "install", *options, f"{PACKAGE}@{VERSION}"], check=True)
            if not home.exists():  # another test process may have been quicker
                fresh.rename(home)
    return [
        "node",
        "--require",
        HERE / "loopback_only.cjs",
        home / "node_modules" / PACKAGE / "dist" / "index.js",
    ]


def is_listed(name, reasons):
    return any(fnmatch(name, pattern) for patterns in reasons.values() for pattern in patterns)


def test_every_scenario_that_applies_passes(suite, serve, era, tmp_path):
    url = serve(registry, client_approves=True)
    command = [*suite, "server", "--url", url, "--requirements", era, "--output-dir", tmp_path]
    output = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    reports = {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", report.parent.name): json.loads(report.read_text())
        for report in tmp_path.glob("*/checks.json")
    }
    passed = {name for name, checks in reports.items() if any(c["status"] == "SUCCESS" for c in checks)}
    assert MUST_RUN[era] <= passed, output.stderr[-2000:]
    shortfalls = [
        (scenario, check["id"], check.get("errorMessage"))
        for scenario, checks in reports.items()
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
        and not is_listed(scenario, NOT_APPLICABLE)
        and not is_listed(check["id"], CHECKS_NOT_APPLICABLE)
    ]
    assert shortfalls == []


# Left out: auth/dpop*, as the SDK's OAuth clients have no DPoP, and sep-2640-*, which is for skills.
CLIENT_SCENARIOS = [
    ("initialize", HANDSHAKE),
    ("tools_call", HANDSHAKE),
    ("tools_call", MODERN),
    ("elicitation-sep1034-client-defaults", HANDSHAKE),
    ("sse-retry", HANDSHAKE),
    ("request-metadata", MODERN),
    ("sep-2322-client-request-state", MODERN),
    ("http-standard-headers", MODERN),
    ("http-custom-headers", MODERN),
    ("http-invalid-tool-headers", MODERN),
    ("json-schema-ref-no-deref", MODERN),
    ("json-schema-2020-12-preservation", MODERN),
    ("auth/metadata-default", HANDSHAKE),
    ("auth/scope-step-up", MODERN),
    ("auth/scope-retry-limit", MODERN),
    ("auth/client-credentials-basic", None),
]
# These differ from the ones above only in the SDK's OAuth code, and take a minute.
MORE_OAUTH_SCENARIOS = {
    MODERN: """
        metadata-default metadata-var1 metadata-var2 metadata-var3 basic-cimd pre-registration
        scope-from-www-authenticate scope-from-scopes-supported scope-omitted-when-undefined
        token-endpoint-auth-basic token-endpoint-auth-post token-endpoint-auth-none resource-mismatch
        offline-access-scope offline-access-not-supported authorization-server-migration iss-supported
        iss-not-advertised iss-supported-missing iss-wrong-issuer iss-unexpected iss-normalized
        metadata-issuer-mismatch""",
    "2025-03-26": "2025-03-26-oauth-metadata-backcompat 2025-03-26-oauth-endpoint-fallback",
    None: "client-credentials-jwt enterprise-managed-authorization wif-jwt-bearer",
}
if os.environ.get("TOOLRAIL_ALL_OAUTH") == "1":
    for revision, names in MORE_OAUTH_SCENARIOS.items():
        CLIENT_SCENARIOS += [(f"auth/{name}", revision) for name in names.split()]

KNOWN_SHORTFALLS = {
    # The schema for a model is normalised. `$schema` and `$anchor` do not change which values are valid.
    "json-schema-2020-12-preservation": {
        "json-schema-2020-12-client-$schema-preserved",
        "sep-2106-client-anchor-keyword-preserved",
    }
}


@pytest.mark.parametrize(("scenario", "revision"), CLIENT_SCENARIOS)
def test_the_client_passes(suite, scenario, revision, tmp_path):
    client = shlex.join([sys.executable, str(HERE / "conformance_client.py")])
    options = ["--scenario", scenario, "--output-dir", tmp_path, "--timeout", "90000"]
    options += ["--spec-version", revision] if revision else []
    output = subprocess.run([*suite, "client", "--command", client, *options], capture_output=True, text=True)
    [report] = tmp_path.glob("**/checks.json")
    checks = json.loads(report.read_text())
    shortfalls = {c["id"]: c.get("errorMessage") for c in checks if c["status"] in ("FAILURE", "WARNING")}
    logs = [file.read_text()[-2000:] for file in report.parent.glob("std*.txt")]
    assert shortfalls.keys() == KNOWN_SHORTFALLS.get(scenario, set()), (shortfalls, logs)
    assert any(check["status"] == "SUCCESS" for check in checks), output.stderr[-2000:]
