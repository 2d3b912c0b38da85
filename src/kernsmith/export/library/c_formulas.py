"""A kernel's formulas as C, over the array `ks_values` that its entry points fill."""

import ast
from collections.abc import Sequence
from types import MappingProxyType

from kernsmith.errors import UsageError, shorten
from kernsmith.export.c_conditions import ConditionWriter
from kernsmith.export.library.description import UNDEFINED, Argument, Condition


class _Writer(ConditionWriter):
    """Translates more than a header may use, since a library links with libm. `types.c` has the `ks_` functions."""

    binary = MappingProxyType(
        {
            **ConditionWriter.binary,
            ast.Pow: "pow({}, {})",
            ast.BitOr: "(double)((long long){} | (long long){})",
            ast.BitXor: "(double)((long long){} ^ (long long){})",
        }
    )
    calls_of_one = MappingProxyType(
        {"abs": "fabs({})", "round": "nearbyint({})", "log2": "ks_log2({}, &ks_ok)", "sqrt": "ks_sqrt({}, &ks_ok)"}
    )
    calls_of_more = MappingProxyType({**ConditionWriter.calls_of_more, "gcd": "ks_gcd({}, {}, &ks_ok)"})


class FormulaWriter:
    """Translates formulas, and notes the variables that they read."""

    def __init__(self, kernel: str, arguments: Sequence[Argument], driver: str) -> None:
        self._kernel, self._writer = kernel, _Writer({}, {}, self._variable)
        self._known = {each.variable: f"(double){c_name(each)}" for each in arguments}
        for each in arguments:  # an OpenCL buffer has no address, and is always aligned
            bits = f"(uint64_t){'(uintptr_t)' * (each.kind == 'array')}{c_name(each)} % 64"
            self._known[each.low_bits] = "0" if (driver, each.kind) == ("opencl", "array") else f"(double)({bits})"
        #: The variables in `ks_values`, each with the C that gives its value.
        self.values: dict[str, str] = {}

    def number(self, formula: str) -> str:
        if formula == UNDEFINED:
            return "(ks_ok = 0)"
        return self._checked(formula, self._writer.number_of(formula))

    def truth(self, condition: Condition) -> str:
        return " || ".join(self._checked(each, self._writer.of(each)) for each in condition.formulas) or "0"

    def _checked(self, formula: str, written: str | None) -> str:
        if written is None:
            raise UsageError(
                f"{self._kernel} cannot be exported: {shorten(formula)} is too long or cannot be said in C"
            )
        return written

    def _variable(self, name: str) -> str:
        self.values.setdefault(name, self._known[name])
        return f"ks_values[{list(self.values).index(name)}]"


def c_name(argument: Argument) -> str:
    """Returns an argument's name inside the library, where no user's name stands."""
    return f"ks_{argument.variable}"
