"""Draws launch scripts in ordinary bash, with some of what tpo does not follow mixed in."""

import random

SETTINGS = {
    "tensor-model-parallel-size": "TP",
    "pipeline-model-parallel-size": "PP",
    "micro-batch-size": "MBS",
    "context-parallel-size": "CP",
}
# Every variable holds one of these, so that every job that bash starts is a valid one.
SIZES = ["1", "2", "4"]
NAMES = [*SETTINGS.values(), "A", "B"]
SWITCHES = ["--sequence-parallel", "--use-distributed-optimizer", "--recompute-activations"]
FIXED = (
    "--num-layers 4 --hidden-size 64 --num-attention-heads 4 --vocab-size 128 --seq-length 64 "
    "--global-batch-size 256 --bf16"
)


class Script:
    """`wild` scripts also use files, programs and other things that only running would tell."""

    def __init__(self, seed: int, wild: bool) -> None:
        self.random = random.Random(seed)
        self.wild = wild
        self.functions: list[str] = []
        self.loops = 0

    def pick(self, *choices: str) -> str:
        return self.random.choice(choices)

    def draw(self, tame: list[str], wild: list[str], depth: int = 0) -> str:
        """Chooses a template, and fills in each of its @X in turn."""
        is_wild = self.wild and wild and self.random.random() < 0.12
        first, *pieces = self.random.choice(wild if is_wild else tame).split("@")
        name = self.pick(*NAMES)
        fillers = {
            "n": lambda: name,
            "m": lambda: self.pick(*NAMES),
            "s": lambda: self.pick(*SIZES),
            "v": self.value,
            "c": self.condition,
            "f": self.flag,
            "b": lambda: self.block(depth + 1),
            "a": lambda: "@",
        }
        return first + "".join(fillers[piece[0]]() + piece[1:] for piece in pieces)

    def value(self) -> str:
        tame = ["@s", "@s", "$@m", '"$@m"', "${@m}", "'@s'", "\\@s", '"${@m:-@s}"', "${NEVER:-@s}"]
        tame += ["${NEVER-$@m}", "${LATE:=@s}", "${@m:+@s}", "${1:-@s}", "${SIZES[@s / 2]}"]
        tame += ["$((@n > 2 ? @n / 2 : @n * 2))", "$(( 1 << (@m + $@m) % 3 ))", "$[8 / 2 / @m]"]
        tame += ["$((2 ** (@m == @s || !(@m - 1))))", "$(echo @v)", "`echo @s`", "${#WORD}"]
        tame += ["$(expr 4 / $@m)", "${TAG##*_}", "${TAG:2:1}", "${SIZES[-1]}", "${WORD/ab/@s}"]
        tame += ['"$(if @c; then echo @s; else echo @s; fi)"', "$((${#SIZES[@a]} - 1))"]
        wild = ["$(cat two)", "$(<two)", "$(echo @s | tr 1 4)", "${!POINTER}", "$(printf %d @s)"]
        return self.draw(tame, wild)

    def condition(self) -> str:
        tame = ['[ "$@m" = @s ]', "[ $@m -gt 1 ]", "[[ $@m != @s ]]", "(( @m >= 2 ))", "true"]
        tame += ["test $@m -le $@m", '[ -z "$NEVER" ]', "[ -n $NEVER ]", '[ ! -n "$@m" ]', "false"]
        tame += ["[[ $TAG == tp* && ( @m -lt 4 || -z $@m ) ]]", '[[ $TAG = "tp*" ]]', "! @c"]
        tame += ["[ $@m = @s -o $@m != @s -a x = x ]", "[ $# -eq 0 ]", "{ @c && @c; }", "[ $@m ]"]
        wild = ["[ -f two ]", "[ -d absent ]", "grep -q @s two", "[[ $@m =~ ^[12]$ ]]"]
        return self.draw(tame, wild)

    def flag(self) -> str:
        if self.random.random() < 0.4:
            return self.pick(*SWITCHES)
        value = self.pick(*SIZES, *(f"${name}" for name in NAMES))
        return f"--{self.pick(*SETTINGS)}{self.pick(' ', '=')}{value}"

    def statement(self, depth: int) -> str:
        tame = ["@n=@v", "@n=@v", "export @n=@v", "@n=@v @m=@v", "declare @n=@v", "@n=@v true"]
        tame += ['unset @n; : "${@n:=@s}"', "(( @n = @n % 4 ? 2 * @n : 1 ))", "let @n=@s"]
        tame += ["@c && @n=@v", "@c || @n=@v", "@c && @n=@v || @m=@v", "# @n=@s", "(@n=@v)"]
        tame += ["LIST+=(@f)", "LIST=(\n  @f # @f\n  @f\n)", 'TEXT="$TEXT @f"', 'TEXT+=" @f"']
        tame += ['UNUSED="@f"', "echo @f >/dev/null", "@n=@v | true", "@n=@v & wait", "set -- @s"]
        tame += ["cat >/dev/null <<E\n@n=@s\nE", ": '\n@n=@s\n'", 'eval "@n=@s"', "@n=\\\n@s"]
        tame += ["python convert.py @f", "SIZES[@s / 2]=@v", "shift", 'TEXT="@f \\\n @f"']
        tame += self.functions + [f"{name} @v" for name in self.functions]
        if self.loops:
            tame += ["@c && break", "@c && continue"]
        if depth < 2:
            tame += ["if @c; then\n@b\nfi", "if @c\nthen @b\nelif @c; then\n@b\nelse\n@b\nfi"]
            tame += ["case $@m in\n1|2) @b\n;;\n*) @b\nesac", "{\n@b\n} >/dev/null", "(\n@b\n)"]
            tame += ["case $@m in\n@s) @b\n;&\n[24]) @b\n;;&\n?) @b\n;;\nesac"]
            if self.random.random() < 0.12:
                return self.loop(depth)
        wild = [
            "read @n <two",
            "source ./sets.sh",
            ". ./sets.sh; @n=@s; configure",
            "LIST+=($(cat flags))",
        ]
        wild += ["printf -v @n %d @s", 'eval "$(cat sets.sh)"', "declare -n REF=@n; REF=@s"]
        wild += [
            'TEXT="$TEXT $(cat flags)"',
            "for @n in $(cat two); do :; done",
            "mapfile -t @n <two",
        ]
        wild += ["while read -r line; do @n=@s; done <two", "$(echo eval) @n=@s"]
        wild += ["@n=$(cat two); : ${@n:=@s} ${@n:+$((@m = @s))}", "$(cat word) @n=@s"]
        wild += [
            "unset @n; : >/dev/null$(: ${@n:=@s}); : <<E\n${@n:=@s}\nE",
            "case $@m in +(2)) @n=@s ;; esac",
        ]
        return self.draw(tame, wild, depth)

    def loop(self, depth: int) -> str:
        tame = ["for @n in @s @v; do\n@b\ndone", "for _ in {1..3}; do\n@b\ndone"]
        tame += ["for _ in $(seq 2)\ndo\n@b\ndone"]
        if depth == 0:
            index = f"i{len(self.functions)}"
            tame += [f"for (({index} = 0; {index} < @s; {index}++)); do\n@b\ndone"]
            tame += [f"{index}=0; until ((++{index} > 2)); do\n@b\ndone"]
        self.loops += 1
        text = self.draw(tame, ["for _ in *.sh; do\n@b\ndone"], depth)
        self.loops -= 1
        return text

    def block(self, depth: int) -> str:
        return "\n".join(self.statement(depth) for _ in range(self.random.randint(1, 2))) + "\n:"

    def function(self) -> str:
        name = f"f{len(self.functions)}"
        head = self.pick(f"{name}() {{", f"function {name} {{", f"{name} ()\n{{")
        first = self.draw(["local @n=@v", "@n=${1:-@s}", "@c && return", "local @n; @n=@s"], [])
        text = f"{head}\n{first}\n{self.block(1)}\n}}"
        self.functions.append(name)
        return text

    def command(self) -> str:
        own = " ".join(f"--{flag} ${name}" for flag, name in SETTINGS.items())
        words = f'train.py {FIXED} \\\n  {own} "${{LIST[@a]}}" $TEXT'
        tame = [f"python {words}", f"torchrun --nproc_per_node 8 {words} 2>&1 | cat"]
        tame += [
            f"@n=@s python {words} @f",
            f"exec python {words} # @f",
            f"python {words} `# @f` @f",
        ]
        tame += [f'run() {{ python "$@a"; }}\nrun {words}', f"python >/dev/null {words} ${{A:+@f}}"]
        text = f"python train.py {FIXED} {own} ${{LIST[*]}} $TEXT"
        tame += [f'CMD="{text}"\n{self.pick("", "eval ", "time ")}$CMD', f'bash -c "{text}"']
        return self.draw(tame, [])

    def text(self) -> str:
        lines = [f"{name}={self.pick(*SIZES)}" for name in NAMES]
        lines += ["SIZES=(1 2 4) TAG=tp2_4 WORD=ab POINTER=A", "LIST=()", "shopt -s extglob"]
        for _ in range(self.random.randint(2, 9)):
            lines.append(self.function() if self.random.random() < 0.15 else self.statement(0))
        return "\n".join([*lines, self.command(), ""])
