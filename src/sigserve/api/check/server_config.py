"""Check a model server's configuration file, and find the models that it lists."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from sigserve.api.check import Subject, report_of, subjects
from sigserve.doctor.findings import Finding, Repair
from sigserve.doctor.rules import RULES_BY_NAME
from sigserve.errors import SigserveError
from sigserve.formats.finding.versions import list_versions
from sigserve.formats.server_config import ModelConfig, model_configs, read_model_config
from sigserve.text import quoted

_EARLY_LABEL, _NO_PLATFORM, _RELATIVE_PATH, _UNPARSABLE = RULES_BY_NAME["server-config"].stock_errors


def config_subjects(path: Path) -> Iterator[Subject]:
    try:
        proto = read_model_config(path)
        configs = model_configs(proto)
    except SigserveError as error:
        stock_error = _UNPARSABLE if "parsing" in error.message else ""
        yield report_of(str(path), "server_config", [_finding(error.message, "Mend the file.", stock_error)])
        return
    findings, served = [], []
    for written, config in zip(proto.model_config_list.config, configs, strict=True):
        model = f"Model {quoted([config.name])}"
        if not written.model_platform and not written.model_type:
            cause = f"{model} names no model_platform."
            findings.append(_finding(cause, 'sigserve takes "tensorflow".', _NO_PLATFORM, "auto"))
        if config.rollout:
            cause = f"{model} has a rollout, which the stock server cannot parse."
            findings.append(_finding(cause, "sigserve follows it.", _UNPARSABLE, "auto"))
        if not (written.base_path.startswith(("/", "file://")) or Path(written.base_path).is_absolute()):
            remedy = "sigserve starts from its working folder."
            findings.append(_finding(f"{model} has a relative base_path.", remedy, _RELATIVE_PATH, "auto"))
        on_disk = list_versions(config.base_path) if config.base_path.is_dir() else {}
        if on_disk:
            wanted = config.policy.wanted(on_disk)
            findings += _version_findings(model, config, wanted)
            served += [on_disk[number] for number in sorted(wanted)]
        else:
            served.append(config.base_path)
    yield report_of(str(path), "server_config", findings)
    for place in served:
        yield from subjects(place)


def _version_findings(model: str, config: ModelConfig, wanted: set[int]) -> Iterator[Finding]:
    if absent := sorted((config.policy.specific or set()) - wanted):
        cause = f"{model} lists the versions {absent}, which {config.base_path} does not have."
        yield _finding(cause, "Add them, or mend the policy.", "")
    for label, number in config.labels.items():
        if number not in wanted:
            cause = (
                f"{model} puts the label {quoted([label])} on version {number}, "
                "which its policy does not load."
            )
            yield _finding(cause, "Add the version to its model_version_policy.", _EARLY_LABEL)
    if config.labels:
        cause = f"{model} has labels, which a server checks before it loads anything."
        remedy = "Start the server with --allow_version_labels_for_unavailable_models."
        yield Finding(
            rule="server-config", severity="warning", cause=cause, remedy=remedy, stock_error=_EARLY_LABEL
        )


def _finding(cause: str, remedy: str, stock_error: str, repair: Repair = "none") -> Finding:
    needs = "an edit" if repair == "none" else ""
    return Finding(
        rule="server-config",
        severity="error",
        cause=cause,
        remedy=remedy,
        stock_error=stock_error,
        repair=repair,
        needs=needs,
    )
