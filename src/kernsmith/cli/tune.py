"""`kernsmith tune`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernsmith.cli.captures import require_tuned_file, tune_directory
from kernsmith.cli.export import ExportFormat, To, exported, format_for
from kernsmith.cli.options import (
    AsJson,
    Device,
    Objective,
    PriorObjective,
    SeveralDevices,
    parse_devices,
    parse_objective,
    refuse_both,
)
from kernsmith.cli.output import is_printed, print_result, refuse_overwrite, require_writable, write_or_print
from kernsmith.cli.show import describe_best
from kernsmith.core.outputs import FileKind, writing
from kernsmith.errors import FormatError, UsageError, hint, warn

if TYPE_CHECKING:
    from kernsmith.checking.options import Baseline
    from kernsmith.formats.t1_problem import T1Problem
    from kernsmith.tuning.devices import Devices
    from kernsmith.tuning.result import Result

_KINDS = {
    ExportFormat.CSV: FileKind.CSV,
    ExportFormat.JSON: FileKind.RUN,
    ExportFormat.T4: FileKind.T4_RESULTS,
    ExportFormat.HEADER: FileKind.WINNER_HEADER,
}


def tune(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="PROBLEM",
            help="A directory of captures, or one; or a T1 file: a space, a kernel and its arguments.",
        ),
    ],
    strategy: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="auto, model, exhaustive, random, genetic, annealing, swarm, evolution or local."
        ),
    ] = None,
    budget: Annotated[int | None, typer.Option(metavar="N", min=1, help="At most this many configurations.")] = None,
    budget_s: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Start no trial after this many seconds.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Of the search.")] = 0,
    repeatable: Annotated[
        bool, typer.Option("--repeatable", help="Wait for every compile, and hear outcomes in order.")
    ] = False,
    prior: Annotated[
        list[Path] | None, typer.Option(metavar="RUN", help="A run to start from; repeat for several.")
    ] = None,
    prior_objective: PriorObjective = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=EXPRESSION", help="Of time, parameters and arguments; repeat for several."),
    ] = None,
    objective: Objective = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="NAME=VALUE,...", help="A configuration whose outputs all must match; or first."),
    ] = None,
    scratch: Annotated[
        list[str] | None,
        typer.Option(metavar="ARRAY", help="Its final contents are not judged; repeat for several."),
    ] = None,
    as_given: Annotated[
        list[str] | None, typer.Option(metavar="ARRAY", help="The kernel relies on its starting contents; likewise.")
    ] = None,
    padded: Annotated[
        list[str] | None, typer.Option(metavar="ARRAY", help="The kernel may read just outside it; likewise.")
    ] = None,
    rtol: Annotated[
        float | None,
        typer.Option(metavar="X", min=0, help="The outputs' relative tolerance; by default their dtype's."),
    ] = None,
    atol: Annotated[float | None, typer.Option(metavar="X", min=0, help="Their absolute tolerance.")] = None,
    device: Device = None,
    devices: SeveralDevices = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Seconds that a kernel may run; by default 60.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Compile processes; by default one for each core.")
    ] = None,
    store: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="A directory that keeps each trial, to resume or show.")
    ] = None,
    replay: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Look trials up in this run, with no device or kernel.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also export the run to this file; of captures, --tuned."),
    ] = None,
    to: To = None,
    tuned: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Add the winners to this tuned file; of captures, PROBLEM/tuned.json."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The report on captures; by default PROBLEM/report.html.")
    ] = None,
    max_configs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Choose at most this many for each captured kernel.")
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no progress and no summary.")] = False,
    as_json: AsJson = False,
) -> None:
    """Tune what a program captured, or a T1 file's kernel.

    A program captures its launches under KERNSMITH_CAPTURE=DIRECTORY. With a T1 file, the strategy, the budgets and the
    device are the file's, unless given here.

    \b
    Examples:
      kernsmith tune captures/ --budget-s 600 --tuned tuned.json
      kernsmith tune problem.json --budget 100 --store runs/ -o best.h
      kernsmith tune problem.json --replay a100.json.gz --strategy genetic --json
    """
    import kernsmith as ks
    from kernsmith.compat.counterparts import NAMED
    from kernsmith.formats import t1_problem
    from kernsmith.kernel.capturing.file import SUFFIX
    from kernsmith.tuning import journal, recordings

    refuse_both(device, devices)
    running = {
        "budget_s": budget_s,
        "repeatable": repeatable or None,
        "device": device,
        "devices": devices,
        "timeout": timeout,
        "jobs": jobs,
        "store": store,
        "scratch": scratch or None,
        "as_given": as_given or None,
        "padded": padded or None,
        "rtol": rtol,
        "atol": atol,
    }
    if file.is_dir() or file.suffix == SUFFIX:
        measures = {"metric": metric, "objective": objective, "baseline": baseline, "to": to, "replay": replay}
        _refuse(measures | {"prior": prior, "prior_objective": prior_objective}, "captures, which are tuned for time")
        _refuse({"output": tuned and output}, "--tuned, since both name the captures' tuned file")
        given = _given(running | {"strategy": strategy, "budget": budget, "seed": seed, "quiet": quiet})
        where = _devices_for(given.pop("device", None), given.pop("devices", None))
        return tune_directory(
            file, where, given, tuned=tuned or output, report=report, max_configs=max_configs, as_json=as_json
        )
    _refuse({"report": report, "max_configs": max_configs}, "a T1 file: it is for a directory of captures")
    problem = t1_problem.read_t1_problem(file)
    to = format_for(output, to, ExportFormat.CSV) if output or to else None
    if as_json and to and is_printed(output):
        raise UsageError("--json and the export would both be printed: drop one, or name a file with -o")
    runs = [each for run in (*(prior or ()), replay, store) if run for each in journal.store_files(run)]
    refuse_overwrite(output, [file, problem.source_path, *runs], "an input", _KINDS[to] if to else None)
    if store and not (replay or store.exists()):
        with writing(store):
            store.mkdir(parents=True, exist_ok=True)
    require_writable(output)
    if tuned:
        require_tuned_file(tuned)
        if output and output.resolve() == tuned.resolve():
            raise UsageError(f"the export and the tuned file are both to be {tuned}: name two files")

    aliases = {name: named.ours for name, named in NAMED.items()}
    search: dict[str, Any] = {
        "strategy": t1_problem.strategy_of(problem, aliases) if strategy is None else strategy,
        "budget": budget or t1_problem.budget_of(problem),
        "seed": seed,
        "prior": [
            recordings.scored_by(each, parse_objective(prior_objective)) for each in recordings.recordings(prior)
        ],
        "metrics": _pairs(metric or (), "--metric", "GB/s=8e-9 * n / time"),
        "objective": parse_objective(objective) or (None if replay else "time"),
        "quiet": quiet,
    }
    if search["objective"] == objective and objective in search["metrics"]:
        raise UsageError(f"say whether higher or lower is better: --objective {objective}:max or {objective}:min")
    if replay is None:
        result = _measure(problem, baseline, tuned, search | running)
    else:
        _refuse(running | {"baseline": baseline, "tuned": tuned}, "--replay, which runs no kernel")
        result = ks.replay(t1_problem.within(problem, recordings.load(replay)), **search)

    return _print_result(result, output, to, as_json)


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _refuse(options: Mapping[str, Any], what: str) -> None:
    for name in _given(options):
        raise UsageError(f"--{name.replace('_', '-')} means nothing with {what}")


def _devices_for(device: str | None, devices: str | None) -> "Devices":
    from kernsmith.tuning.devices import Devices, LocalMachine, checked_devices

    return Devices(LocalMachine((device,))) if devices is None else checked_devices(parse_devices(devices))


def _print_result(result: "Result", output: Path | None, to: ExportFormat | None, as_json: bool) -> None:
    from kernsmith.report.export import summary_data
    from kernsmith.report.runs import open_run

    run, *others = (open_run(each) for each in (result, *result.others))
    if to:
        write_or_print(output, exported(run, to))
    if to and others:
        warn(f"the export is of {run.device} alone; a store keeps the trials of every device model")
    if not (to and is_printed(output)):
        data = summary_data(run) | {"others": [summary_data(each) for each in others]}
        lines = (f"Best on {each.device}: {describe_best(each)}" for each in (run, *others))
        print_result(as_json, data, *lines)


def _measure(problem: "T1Problem", baseline: str | None, tuned: Path | None, options: dict[str, Any]) -> "Result":
    import kernsmith as ks
    from kernsmith.formats import t1_kernel, t1_problem

    try:  # before the arguments, which may take gigabytes
        t1_kernel.backend_of(problem)
        problem.require_source()
    except FormatError as error:
        raise FormatError(f"{error}; with --replay, a recorded run stands in for the kernel") from None
    arguments = problem.arguments(0)  # the same under any seed, so that a store's trials and verdicts still hold
    kernel = t1_kernel.kernel_of(problem, arguments)
    checks = t1_kernel.checks_of(kernel, arguments)
    if baseline is not None and checks.expect:
        raise UsageError(f"{problem.path} has ReferenceArguments, which say what is right: drop --baseline")
    if baseline is not None:
        checks = t1_kernel.Checks(_baseline(problem, baseline))
    elif not checks.expect:
        warn(
            f"outputs are only compared with each other, since {problem.path.name} has no ReferenceArguments: "
            "give --baseline to say which configuration is right"
        )
    if problem.simulation_input:
        warn(f"the kernel is run; to search its SimulationInput instead, give --replay {problem.simulation_input}")
    if options["devices"] is not None:
        options["devices"] = parse_devices(options["devices"])
    elif options["device"] is None:
        options["device"] = t1_kernel.device_of(problem)
    if options["budget_s"] is None:
        options["budget_s"] = t1_problem.seconds_of(problem)
    options = checks._asdict() | _given(options)
    if tuned is None:
        return ks.tune(kernel, arguments.values, **options)
    return ks.autotuned(kernel, tuned=tuned, **options).tune(*arguments.values)


def _baseline(problem: "T1Problem", text: str) -> "Baseline":
    """Parse `--baseline`. Parameters that it leaves out are as in the first configuration that has its values."""
    from kernsmith.checking.options import Baseline

    space, chosen = problem.space, {}
    for name, word in _pairs([] if text == "first" else text.split(","), "--baseline", "BLOCK=64,TILE=1").items():
        if name not in space.parameters:
            raise UsageError(f"--baseline: no parameter {name}{hint(name, space.parameters)}")
        spelt = {str(value): value for value in space.parameters[name]}
        if word not in spelt:
            raise UsageError(f"--baseline: {name} has no value {word}{hint(word, spelt)}")
        chosen[name] = spelt[word]
    return Baseline(next(iter(space.where([f"{name} == {value!r}" for name, value in chosen.items()]))))


def _pairs(texts: Sequence[str], option: str, example: str) -> dict[str, str]:
    pairs = {}
    for text in texts:
        name, equals, value = map(str.strip, text.partition("="))
        if not (name and equals):
            raise UsageError(f"{option} {text!r}: write a name, = and its value, as in {example!r}")
        pairs[name] = value
    return pairs
