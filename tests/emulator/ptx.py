"""Rewrites the `asm` statements of preprocessed CUDA as C++ that calls `cuda.h`. PTX's labels and predicates stay."""

import ast
import itertools
import re


class EmulationError(AssertionError):
    """A kernel broke a rule of the GPU's, or uses what is not emulated."""


_STRING = r'"(?:[^"\\\n]|\\.)*"'
_SHARED, _ORDERING = r"\.shared(?:::cta|::cluster)?", r"(?:\.release|\.acquire|\.relaxed)?(?:\.cta|\.cluster)?"
_LOAD = rf"{_SHARED}\.global\.mbarrier::complete_tx::bytes(?:\.multicast::cluster)?"
_FLOAT = "f16|bf16|tf32|e4m3|e5m2|f32"
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_SIGNS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SPECIAL = {"%cluster_ctarank": "ptx::cluster_rank()", "%laneid": "ptx::lane()", "%clock64": "0", "_": "unused_"}

#: The C++ for each opcode, by pattern. In it, `<n>` is a group of the pattern, `<n:type>` that group as a `Type`, and
#: `<n:sign>` as an operator. `$n` is the bits of operand n, `$n...` those of it and the rest, `$=n` the operand itself,
#: and `$&n` the `Registers` of a vector, or with no number of all. An address and its coordinates are two operands.
INSTRUCTIONS = {
    r"bra(?:\.uni)?": "goto $=0",
    r"trap": 'fail("trap")',
    r"mov\.\w+": "put($=0, $1)",
    r"selp\.\w+": "put($=0, $3 ? $1 : $2)",
    r"(add|sub|mul|and|or|xor)(?:\.rn|\.lo)?\.([usf]\d+)": "put($=0, as<<2>>($1) <1:sign> as<<2>>($2))",
    r"setp\.(eq|ne|lt|le|gt|ge)\.([usf]\d+)": "put($=0, as<<2>>($1) <1:sign> as<<2>>($2))",
    r"(min|max)\.f32": "put($=0, __builtin_f<1>f(as<f32>($1), as<f32>($2)))",
    r"(min|max)\.NaN\.f32": "put($=0, __builtin_isunordered(as<f32>($1), as<f32>($2)) ? 0x7fffffff : "
    "bits(__builtin_f<1>f(as<f32>($1), as<f32>($2))))",
    r"ex2\.approx\.ftz\.f32": "put($=0, flushed(__builtin_exp2f(as<f32>($1))))",
    r"rcp\.approx\.ftz\.f32": "put($=0, flushed(1 / flushed(as<f32>($1))))",
    rf"cvt(?:\.rn|\.rna(?=\.tf32))?(\.satfinite)?\.({_FLOAT})\.({_FLOAT})": "put($=0, "
    'encode(<2:type>, decode(<3:type>, $1), *"<1>"))',
    rf"cvt\.rn(\.satfinite)?\.({_FLOAT})x2\.f32": 'put($=0, encode(<2:type>, as<f32>($2), *"<1>") | '
    'encode(<2:type>, as<f32>($1), *"<1>") << (<2:type> <= BF16 ? 16 : 8))',
    r"cvt\.rn\.f16x2\.e4m3x2": "put($=0, encode(F16, decode(E4M3, $1 & 255), false) | "
    "encode(F16, decode(E4M3, $1 >> 8), false) << 16)",
    r"fma\.rn\.(f16|bf16)x2": "put($=0, fma_halves(<1:type>, $1...))",
    r"lop3\.b32": "put($=0, look_up_bits($1...))",
    r"prmt\.b32": "put($=0, permute_bytes($1...))",
    rf"ld{_SHARED}\.([usf]\d+)": "put($=0, *(<1>*)from_shared($1))",
    rf"ld{_SHARED}\.v2\.f64": "load_doubles($&0, from_shared($1))",
    rf"st{_SHARED}\.([usf]\d+)": "*(<1>*)from_shared($0) = as<<1>>($1)",
    r"st\.global\.cg\.v4\.u32": "store_words($0, $&1)",
    r"ld\.global\.cg\.v4\.u32": "load_words($&0, $1)",
    r"atom\.acq_rel\.gpu\.global\.add\.u32": "put($=0, (*(u32*)$1 += $2) - $2)",
    r"fence\.acq_rel\.gpu": "",
    r"mapa\.shared::cluster\.u32": "put($=0, $1 % (1 << 24) | $2 << 24)",
    r"(?:cp\.async\.bulk\.)?prefetch\..*|griddepcontrol\.launch_dependents|fence\.mbarrier_init\.release\.cluster": "",
    r"griddepcontrol\.wait": "await_earlier_launches()",
    r"setmaxnreg\.(?:inc|dec)\.sync\.aligned\.u32": 'sync_warp(~0u, "setmaxnreg")',
    r"elect\.sync": 'sync_warp($2, "elect"); put($=0, __builtin_ctz($2)); put($=1, lane() == __builtin_ctz($2))',
    r"bar(?:rier)?(?:\.cta)?\.sync(?:\.aligned)?": "barrier(true, $0...)",
    r"bar\.red\.and\.pred": "put($=0, all_at_barrier($3, $1, $2))",
    r"bar(?:rier)?(?:\.cta)?\.arrive(?:\.aligned)?": "barrier(false, $0...)",
    rf"barrier\.cluster\.(arrive|wait){_ORDERING}(?:\.aligned)?": "cluster_<1>()",
    rf"mbarrier\.init{_SHARED}\.b64": "mbarrier_init($0, $1)",
    rf"mbarrier\.arrive{_ORDERING}{_SHARED}\.b64": "mbarrier_update($1, 0, $2...)",
    rf"mbarrier\.arrive\.expect_tx{_ORDERING}{_SHARED}\.b64": "mbarrier_update($1, $2)",
    rf"mbarrier\.expect_tx{_ORDERING}{_SHARED}\.b64": "mbarrier_update($0, $1, 0)",
    rf"mbarrier\.try_wait\.parity{_ORDERING}{_SHARED}\.b64": "put($=0, mbarrier_wait($1, $2))",
    rf"st\.async{_SHARED}\.mbarrier::complete_tx::bytes\.v4\.u32": "store_words((u64)from_shared($0), $&1); "
    "mbarrier_update($2, -16, 0)",
    rf"fence\.proxy\.async(?:{_SHARED})?": "fence_proxy()",
    rf"cp\.async\.c[ag]{_SHARED}\.global(?:\.L2::\d+B)?": "copy_async($0...)",
    r"cp\.async\.commit_group": "commit_copies()",
    r"cp\.async\.wait_group": "await_copies($0)",
    r"cp\.async\.wait_all": "commit_copies(); await_copies(0)",
    rf"cp\.async\.bulk{_LOAD}": "load_bulk($0...)",
    rf"cp\.async\.bulk\.tensor\.\dd{_LOAD}": "load_box($0, $1, $&2, $3...)",
    rf"cp\.async\.bulk\.tensor\.\dd\.global{_SHARED}\.bulk_group": "store_box($0, $&1, $2)",
    r"cp\.async\.bulk\.commit_group": "commit_stores()",
    r"cp\.async\.bulk\.wait_group(\.read)?": 'await_stores($0, *"<1>")',
    rf"ld{_SHARED}\.v4\.u32": "load_words($&0, (u64)from_shared($1))",
    rf"ldmatrix\.sync\.aligned\.m8n8\.x[124](\.trans)?{_SHARED}\.b16": 'move_matrices(false, *"<1>", $1, $&0)',
    rf"stmatrix\.sync\.aligned\.m8n8\.x[124](\.trans)?{_SHARED}\.b16": 'move_matrices(true, *"<1>", $0, $&1)',
    r"mma\.sync\.aligned\.m(8|16)n8k(4|8|16|32)\.row\.col\.(f32|f64|s32)\.(\w+)\.(\w+)\.\3": "mma(<1>, <2>, "
    "<3:type>, <4:type>, <5:type>, $&)",
    r"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k\d+\.(f32|s32)\.(\w+)\.(\w+)": "wgmma(<1>, "
    "<2:type>, <3:type>, <4:type>, $&0, $1...)",
    r"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k16\.f32\.(\w+)\.\2 from registers": "wgmma_from_registers(<1>, "
    "<2:type>, $&)",
    r"wgmma\.fence\.sync\.aligned": "fence_products()",
    r"wgmma\.commit_group\.sync\.aligned": "commit_products()",
    r"wgmma\.wait_group\.sync\.aligned": "await_products($0)",
}


def translate(source):
    """The same program for a host compiler, with its lines where they were."""
    source = re.sub(r"extern __shared__ [^;]*?(\w+) (\w+)\[\];", r"\1* const \2 = (\1*)ptx::shared_memory();", source)
    source = re.sub(r"__grid_constant__ ((?:const )?\w+)", r"\1&", source)
    pieces, position = [], 0
    for number, start in enumerate(re.finditer(r"\basm\s*(?:volatile\s*)?\(", source)):
        inside = _split(source[start.end() :], ":")
        end = start.end() + len(":".join(inside)) + 1
        lines = "\n" * source.count("\n", start.start(), end)
        pieces += [source[position : start.start()], _statement(number, *inside[:3]).replace("\n", " "), lines]
        position = end
    return "".join(pieces) + source[position:]


def _split(text, separator):
    """Cuts at each separator that is outside all brackets and strings, and stops at a bracket that it did not open."""
    parts, start, depth = [], 0, 0
    for token in re.finditer(rf"{_STRING}|[][(){{}}{separator}]", text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth < 0:
            return [*parts, text[start : token.start()]]
        if depth == 0 and token[0] in separator:
            parts.append(text[start : token.start()])
            start = token.end()
    return [*parts, text[start:]]


def _statement(number, template, outputs="", inputs=""):
    """An output stands for itself, so that wgmma can write it later. An input is evaluated once, beforehand."""
    written, read = ([x[x.index("(") :] for x in _split(each, ",") if x.strip()] for each in (outputs, inputs))
    names = written + [f"input{i}_" for i in range(len(read))]
    code = ["ptx::u64 unused_;", *(f"const auto input{i}_ = {value};" for i, value in enumerate(read))]
    text = "".join(map(ast.literal_eval, re.findall(_STRING, template))).replace("%%", "%")

    def operand(word, opcode):
        word = word.strip()
        if word.startswith("{"):
            return [operand(each, opcode) for each in word[1:-1].split(",")]
        if "+" in word:
            return " + ".join(f"ptx::bits({operand(each, opcode)})" for each in word.split("+"))
        if re.fullmatch(r"%\d+", word):
            return names[int(word[1:])]
        if re.fullmatch(r"-?\d.*", word):
            return re.sub("^0[fd]", "0x", word) + "f" * ("." in word and opcode.endswith("f32"))
        if word.startswith("%") and word not in _SPECIAL:
            raise EmulationError(f"the register {word} is not emulated: add it to {__file__}")
        return _SPECIAL.get(word, f"{word}_{number}_")

    for line in text.split(";"):
        parts = re.fullmatch(r"([\s{}]*)(?:(\w+):\s)?([\s{}]*)(?:@(!?)(\w+))?\s*(\S*)(.*)", line + " ", re.DOTALL)
        before, label, after, negation, guard, opcode, rest = parts.groups()
        code += [before, f"{operand(label, '')}:;" if label else "", after]
        if opcode == ".reg":
            code += [f"ptx::u64 {operand(name, '')};" for name in rest.split(None, 1)[1].split(",")]
        elif opcode:
            operands = [operand(word, opcode) for word in _split(re.sub(r"[][]", "", rest), ",|") if word.strip()]
            condition = f"if ({negation}{operand(guard, '')})" if guard else ""
            code.append(f"{condition} {{ {_instruction(opcode, operands)}; }}")
    return f"do {{ {' '.join(code)} }} while (0)"


def _instruction(opcode, operands):
    opcode = re.sub(r"\.b(16|32|64)$", r".u\1", opcode) if re.match(r"(and|x?or|setp|ld|st)\.", opcode) else opcode
    if opcode.startswith("mov.") and any(isinstance(each, list) for each in operands):
        return _move_parts(int(opcode[5:]), *operands)
    if opcode.startswith("wgmma.mma_async") and isinstance(operands[1], list):
        opcode += " from registers"
    found = next(filter(None, (re.fullmatch(pattern, opcode) for pattern in INSTRUCTIONS)), None)
    if not found:
        raise EmulationError(f"the instruction {opcode} is not emulated: add it to {__file__}")
    declarations = []

    def group(field):
        text = found[int(field[1])] or ""
        return {"type": text.upper(), "sign": _SIGNS.get(text)}.get(field[2], text)

    def value(field):
        comma, kind, index, is_open = field.groups("")
        chosen = operands[int(index or 0) : None if is_open or not index else int(index) + 1]
        if kind == "&":
            registers = list(itertools.chain(*([each] if isinstance(each, str) else each for each in chosen)))
            for i, each in enumerate(registers):
                if re.match(r"-?\d", each):  # a number has no address
                    registers[i] = f"number{i}_"
                    declarations.append(f"const ptx::u64 number{i}_ = ptx::bits({each});")
            declarations.append(f"void* const registers_[] = {{{', '.join(f'(void*)&{x}' for x in registers)}}};")
            return f"{comma}{{registers_, {len(registers)}}}"
        if any(isinstance(each, list) for each in chosen):
            raise EmulationError(f"{opcode} is not emulated with a vector for that operand")
        return comma * bool(chosen) + ", ".join(each if kind else f"ptx::bits({each})" for each in chosen)

    # The kernel has names of its own, such as `mma` and `u32`.
    code = re.sub(r"<(\d)(?::(\w+))?>", group, INSTRUCTIONS[found.re.pattern])
    code = re.sub(r"\b(?!__)(?:[a-z_]+(?=\()|as(?=<)|[usf]\d\d?\b|[A-Z]+\d\w*)", r"ptx::\g<0>", code)
    code = re.sub(r"(, )?\$([=&]?)(\d?)(\.\.\.)?", value, code)
    return " ".join([*declarations, code])


def _move_parts(bits, target, source):
    """`mov` packs a vector, or unpacks one, from the lowest bits up."""
    if isinstance(target, list):
        width = bits // len(target)
        return "; ".join(f"ptx::put({x}, ptx::bits({source}) >> {i * width})" for i, x in enumerate(target))
    width = bits // len(source)
    parts = (f"ptx::bits({x}) % {1 << width} << {i * width}" for i, x in enumerate(source))
    return f"ptx::put({target}, {' | '.join(parts)})"
