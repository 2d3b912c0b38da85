"""The C file behind one `NAME_launch`: the kernel's own tables and formulas, among the templates that all share."""

from collections.abc import Iterator, Sequence

import numpy as np

from kernsmith.backends.plan import TensorMap
from kernsmith.core import dtypes
from kernsmith.errors import UsageError
from kernsmith.export import c_text
from kernsmith.export.library.c_formulas import FormulaWriter, c_name
from kernsmith.export.library.capture import capture_text
from kernsmith.export.library.description import Argument, ExportedKernel, HostSource, KeyColumn, Row
from kernsmith.export.library.interface import c_parameters, c_type, filled, is_number, passed, template
from kernsmith.export.library.tables import Tables, array, braced
from kernsmith.export.tuned_header import prelude_text

#: In a list of options, the first stands for one that the library lacks, and the second ends the list.
_ABSENT, _END = -1, -2


def kernel_text(kernel: ExportedKernel, library: str) -> str:
    formulas = FormulaWriter(kernel.name, kernel.arguments, kernel.driver)
    tables = Tables(kernel, formulas)
    key = [*(formulas.number(column.formula) for column in kernel.key), "0"]
    read = {name.removesuffix("_low") for name in formulas.values}
    shown = [each for each in kernel.arguments if each.variable in read and each.kind != "array"]
    layout = f" ({', '.join(each.name.replace('%', '%%') + '=%.17g' for each in shown)})" if shown else "%s"
    showing = [c_text.string(layout), *([formulas.number(each.variable) for each in shown] or ['""'])]

    names = ["stream", *map(c_name, passed(kernel))]
    parameters, has_stream = c_parameters(kernel, names), kernel.driver != "host"
    hosted = [each for each in tables.programs if isinstance(each, HostSource)]
    return filled(
        "kernel.c.in",
        name=kernel.name,
        library=library,
        counts=",\n".join(f"  KS_{name} = {count}" for name, count in _counts(kernel, tables).items()),
        prelude=prelude_text().partition("\n\n")[2],
        types=template("types.c"),
        tables="\n".join([tables.text(), *_choice_tables(kernel)]),
        plans="\n".join(tables.plans),
        key="\n".join(f"  ks_key[{index}] = {each};" for index, each in enumerate(key)),
        shown=", ".join(showing),
        functions="\n".join([*_model_call(kernel), *(_invoker(kernel, hosted) if hosted else ())]),
        driver=template(f"{kernel.driver}.c"),
        capture=capture_text(kernel, formulas),
        choose=template("choose.c"),
        packing="\n".join(f"  {line}" for line in _packing(kernel, formulas)),
        stream="stream" if has_stream else "0",
        parameters="".join(f", {each}" for each in parameters),
        launching=", ".join(parameters) or "void",
        describing=", ".join([*parameters, "kernsmith_choice *choice"]),
        names="".join(f", {name}" for name in names[not has_stream :]),
    )


def model_text(kernel: ExportedKernel) -> str | None:
    """Returns the C++ file that asks the kernel's learned model, if it has one."""
    if (model := kernel.model) is None:
        return None
    columns = [column.name for column in kernel.key]
    return filled(
        "model.cpp.in",
        name=kernel.name,
        header=model.header,
        struct=model.struct,
        function=_model_function(kernel),
        options=", ".join(str(_ABSENT if each is None else each) for each in model.options),
        features=", ".join([*(f"key[{columns.index(name)}]" for name in model.features), "0"]),
    )


def _own(kernel: ExportedKernel) -> list[Argument]:
    return [each for each in kernel.arguments if each.kind != "size"]


def _counts(kernel: ExportedKernel, tables: Tables) -> dict[str, int]:
    variants = [variant for option in kernel.options for variant in option.variants]
    operands = [step.operands for variant in variants for step in variant.steps]
    return {
        "ARGUMENTS": len(_own(kernel)),
        "FIRST_ARRAY": next((index for index, each in enumerate(kernel.arguments) if each.kind == "array"), -1),
        "COLUMNS": len(kernel.key),
        "ROWS": len(kernel.rows),
        "OPTIONS": len(kernel.options),
        "MODEL_OPTIONS": len(kernel.model.options) if kernel.model else 0,
        "PROGRAMS": len(tables.programs),
        "NEEDS_EXACT_KEY": int(kernel.needs_exact_key),
        "MOST_SIZES": tables.most_sizes,
        "MOST_OPERANDS": max(map(len, operands)),
        "MOST_MAPS": max(sum(isinstance(operand, TensorMap) for operand in each) for each in operands),
        "MOST_WORKSPACES": max(len(variant.workspaces) for variant in variants),
    }


def _choice_tables(kernel: ExportedKernel) -> Iterator[str]:
    """Yields the tables of choices. Each has one entry more than it needs, since C has no empty array."""

    def number(row: Row, column: KeyColumn) -> str:
        value = row.columns[column.name]
        if isinstance(value, str):
            return str(column.labels.index(value) if value in column.labels else -1)
        return c_text.double(value)

    def fields(row: Row) -> str:
        key = braced(*(number(row, column) for column in kernel.key), 0)
        return braced(*map(c_text.string, (row.device, row.architecture)), row.option, int(row.has_other_dtypes), key)

    yield array("ks_row", "ks_rows", [*map(fields, kernel.rows), "{0, 0, 0, 0, {0}}"])
    yield f"static const char ks_is_label[] = {braced(*(int(bool(each.labels)) for each in kernel.key), 0)};"
    yield f"static const int ks_substitutes[] = {braced(*kernel.substitutes, _END)};"


def _model_function(kernel: ExportedKernel) -> str:
    return f"kernsmith_model_of_{kernel.name}"


def _model_call(kernel: ExportedKernel) -> Iterator[str]:
    head = "static int ks_ask_model(const double *key, int *options)"
    if kernel.model:
        yield _declared(f"int {_model_function(kernel)}(const double *, int *)")
        yield f"{head} {{ return {_model_function(kernel)}(key, options); }}\n"
    else:
        yield f"{head} {{ return (void)key, *options = {_END}, 0; }}\n"


def _declared(function: str) -> str:
    return f'#ifdef __cplusplus\nextern "C"\n#endif\n{function};'


def _packing(kernel: ExportedKernel, formulas: FormulaWriter) -> Iterator[str]:
    """Yields the statements that check an entry point's arguments, and gather them for `ks_submit`."""

    def refusal(test: str, message: str) -> str:
        return f'if ({test}) return ks_fail(KERNSMITH_BAD_ARGUMENT, "%s", {c_text.string(message)});'

    def address(each: Argument) -> str:
        if each.kind == "built in":
            return "0"
        return f"(void *)(uintptr_t){c_name(each)}" if each.kind == "bytes" else f"(void *)&{c_name(each)}"

    for each in kernel.arguments:
        if each.kind in ("bytes", "size"):
            is_null = each.kind == "bytes"
            test = f"!{c_name(each)}" if is_null else f"{c_name(each)} < 0"
            yield refusal(test, f"{each.name} is {'null' if is_null else 'negative'}")
    for pair in kernel.apart:
        first, second = kernel.arguments[pair.first], kernel.arguments[pair.second]
        gap = f"(int64_t)((uintptr_t){c_name(second)} - (uintptr_t){c_name(first)})"
        below, above = (-1, 1) if kernel.driver == "opencl" else (pair.below, pair.above)  # buffers, not addresses
        test = f"{c_name(first)} && {gap} > {below} && {gap} < {above}"
        yield refusal(test, f"{first.name} and {second.name} overlap, which the kernel does not allow")
    addresses = braced(*map(address, _own(kernel)), 0)
    yield f"void *ks_arguments[KS_ARGUMENTS + KS_MOST_WORKSPACES + 1] = {addresses};"
    yield f"const double ks_values[] = {braced(*formulas.values.values(), 0)};"


def _invoker(kernel: ExportedKernel, programs: Sequence[HostSource]) -> Iterator[str]:
    """Yields `ks_invoke`, which calls a host function. As in Python, each scalar is a copy."""
    types, copies, given, checks = [], [], [], []
    for index, each in enumerate(_own(kernel)):
        name, declared = c_name(each), c_type(each, "host")
        if each.kind == "bytes":
            yield f"typedef struct {{ {_members(kernel.name, each)} }} {name}_type;"
            declared = f"{name}_type "
        by_address = each.by_reference and each.kind != "array"
        types.append(declared + "*" * by_address)
        copies += [f"{declared}{name};", f"memcpy(&{name}, arguments[{index}], sizeof {name});"]
        given.append("&" * by_address + name)
        if by_address and not each.is_const:
            message = f"it has run, and assigned to {each.name}, whose value is lost: declare that intent(inout)"
            failure = f'ks_fail(KERNSMITH_BAD_ARGUMENT, "%s", {c_text.string(message)})'
            checks.append(f"if (memcmp(&{name}, arguments[{index}], sizeof {name})) return {failure};")
    yield "typedef void (*ks_function)(void);"
    yield from (
        _declared(f"{'ks_function' if each.returns_address else 'void'} {each.symbol}(void)") for each in programs
    )
    cases = (f"program == {i} ? {each.symbol}{'()' * each.returns_address} :" for i, each in enumerate(programs))
    body = [
        "\n      ".join(["const ks_function function =", *cases, "0;"]),
        "(void)arguments;",
        *copies,
        f"((void (*)({', '.join(each.strip() for each in types) or 'void'}))function)({', '.join(given)});",
        *checks,
        "return 0;",
    ]
    yield "\n  ".join(["static int ks_invoke(int program, void **arguments) {", *body]) + "\n}\n"


def _members(kernel: str, argument: Argument) -> str:
    """Returns the members of a flat struct that is passed as the argument's own type is."""
    assert argument.dtype is not None
    leaves = dtypes.leaves(argument.dtype)
    flat = np.dtype([(f"m{index}", dtype) for index, (_, dtype) in enumerate(leaves)], align=True)
    is_plain = dtypes.leaves(flat) == leaves and flat.itemsize == argument.dtype.itemsize
    if not (is_plain and all(is_number(dtype) for _, dtype in leaves)):
        raise UsageError(
            f"{kernel} cannot be exported: C99 cannot pass {argument.name} ({dtypes.label(argument.dtype)}) by value; "
            "take a pointer"
        )
    members = (Argument("", "", "number", dtype) for _, dtype in leaves)
    return " ".join(f"{c_type(each, 'host')}m{index};" for index, each in enumerate(members))
