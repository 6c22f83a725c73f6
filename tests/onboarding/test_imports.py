import subprocess
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopguard.errors import UsageError
from loopguard.onboarding import import_file, notes, shell_settings

G = 1 << 30
NOTES = """\
# Tetos do loop

turnos: 12
tempo: 30 min por ciclo
memória: 4 GB
estagnação: 3 ciclos sem avanço
custo: US$ 5,00
humano: 1
"""
FROM_NOTES = {"turns": 12, "timeout": 1800, "memory": 4 * G, "stagnation": 3, "cost": 5, "human": ("1",)}
ENV = """\
#!/bin/sh
MAX_CICLOS=12; ESTAGNACAO=2   # it's enough
export MIN_CICLO=15 MEM="4G"
TESTE_RAPIDO='cat n.txt # $x'
TESTE_FINAL="sh -c \\"exit 0\\""
PROTEGIDOS="tests  spec/*.rb"
"""
FROM_ENV = {"turns": 12, "stagnation": 2, "timeout": 900, "memory": 4 * G, "protect": ("tests", "spec/*.rb")}
FROM_ENV |= {"progress": "cat n.txt # $x", "done": 'sh -c "exit 0"'}
SAVED = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank-lines": lambda text: text.replace("\n", "  \n\n"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text.replace("ESTAGNACAO", "ESTAGNAÇÃO")),
    "case": lambda text: text.replace("MAX_CICLOS", "max_ciclos").replace("memória", "MEMÓRIA"),
    "indented": lambda text: text.replace("\n", "\n  "),
}


def shell(text):
    return shell_settings.read(text, "loop.env")


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("name", ["caps.txt", "caps"])
@pytest.mark.parametrize(("text", "values"), [(NOTES, FROM_NOTES), (ENV, FROM_ENV)], ids=["notes", "shell"])
def test_both_formats_as_people_save_them(tmp_path, save, name, text, values):
    (tmp_path / name).write_bytes(save(text).encode())
    assert import_file(tmp_path / name) == (values, [])


@pytest.mark.parametrize(
    "dress",
    [
        *("- {}: {}", "* **{}:** {}", "**{}**: **{}**", "1. {} : {}", "- [x] __{}:__ {}", "> *{}*: {}", "## {}: {}"),
        *("`{}`: {}", "{} = {}", "| {} | {} |", "•\u00a0{}:\t{}", "{} — {}", "**{}: {}**", "{}: {} <!-- 99 -->"),
    ],
)
def test_markdown_dress(dress):
    lines = [dress.format(*line.split(": ")) for line in NOTES.splitlines()[2:]]
    assert notes.read("\n".join(lines)) == (FROM_NOTES, [])


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("turnos: no máximo 8 ciclos por noite.", {"turns": 8}),
        ("Máx. de turnos: `8`  # eram 20", {"turns": 8}),
        ("turnos: sem limite", {"turns": None}),
        ("tempo: 1h30m", {"timeout": 5400}),
        ("tempo: 1 hora e 30 minutos por ciclo", {"timeout": 5400}),
        ("tempo: 1,5 h/ciclo", {"timeout": 5400}),
        ("tempo: 8h no total", {"total_time": 28800}),
        ("tempo total: 8 horas", {"total_time": 28800}),
        ("tempo (por ciclo): 20 min", {"timeout": 1200}),
        ("tempo: 20 min por ciclo, 8h no total", {"timeout": 1200, "total_time": 28800}),
        ("tempo: 20 min por ciclo / 8h no total", {"timeout": 1200, "total_time": 28800}),
        ("tempo: 20 min (por ciclo) — depois mata o processo", {"timeout": 1200}),
        ("memoria: até 1,5 GB de RAM, sem swap", {"memory": 3 * G // 2}),
        ("estagnacao: 3 seguidos sem avanço no total de testes → parar", {"stagnation": 3}),
        ("custo: até $5", {"cost": 5}),
        ("custo: no máximo 5", {"cost": 5}),
        ("custo: de US$ 2,50 por execução", {"cost": 2.5}),
        ("custo: 5 dólares (USD)", {"cost": 5}),
        ("custo: US$ 1 por ciclo; US$ 20/dia", {"cycle_cost": 1, "daily_cost": 20}),
        ("custo: 500k tokens", {"tokens": 500_000}),
        ("timeout: 20 minutes per cycle", {"timeout": 1200}),
        ("humano: antes de `git push`: sempre", {"human": ("antes de `git push`: sempre",)}),
        ("humano: ao mexer em src/**/*.sql", {"human": ("ao mexer em src/**/*.sql",)}),
        ("humano:\n- gastar\n- apagar\n  dados\nturnos: 2", {"human": ("gastar", "apagar dados"), "turns": 2}),
        ("- humano: a\n  b\n  - c\n- humano: d", {"human": ("a b", "c", "d")}),
        ("<!--\nturnos: 9\n-->\nturnos: 2\nturnos: 2", {"turns": 2}),
    ],
)
def test_phrases(line, values):
    assert notes.read(line) == (values, [])


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("tempo: 30", "seconds, minutes or hours"),
        ("tempo: 30 por ciclo", "seconds, minutes or hours"),
        ("tempo: 1h30", "no unit"),
        ("tempo: 1 hora e meia", "not one plain amount"),
        ("tempo: 2h por dia", "span"),
        ("tempo: 20 min por teste", "span"),
        ("tempo: 20 min, 30 min", "two values"),
        ("turnos: 10-15", "not one plain amount"),
        ("turnos: 10 ou 12", "not one plain amount"),
        ("turnos: 30 por ciclo", "span"),
        ("turnos: -3", "not one plain amount"),
        ("turnos: 0", "more than zero"),
        ("turnos: dez", "no number"),
        ("turnos:", "no value"),
        ("turnos: 1.000", "could mean"),
        ("memória: 4", "needs a unit"),
        ("memória: 50%", "size"),
        ("memória: 2 GB por processo", "span"),
        ("estagnação: 30 min sem avanço", "whole number"),
        ("custo: R$ 25,00", "US dollars"),
        ("custo: 25 reais", "US dollars"),
        ("custo: ₹500", "US dollars"),
        ("custo: MXN 500", "US dollars"),
        ("custo: 50¢", "US dollars"),
        ("custo: US$ 1.000", "could mean"),
        ("custo: US$ 5 mil", "not one plain amount"),
        ("custo: US$ 5k", "US dollars"),
        ("custo: US$ 50 por mês", "span"),
        ("custo: US$ 50 no mês", "span"),
        ("custo: US$ 5 a hora", "span"),
        ("custo: MXN $500", "not one plain amount"),
        ("custo: Rs. 500", "US dollars"),
        ("tempo gasto ontem: 3h", "not one of"),
        ("~~turnos: 5~~", "not one of"),
        ("Rodar só à noite.", "not one of"),
    ],
)
def test_a_doubtful_line_is_listed_and_not_guessed(line, why):
    values, [unused] = notes.read(f"# Tetos\n{line}\n")
    assert (values, unused.line, unused.text) == ({}, 2, line)
    assert why in unused.why


def test_two_values_for_one_cap_are_both_listed():
    values, unused = notes.read("turnos: 3\nturnos: 4")
    assert (values, [item.line for item in unused]) == ({}, [1, 2])


@pytest.mark.parametrize(
    "word",
    [
        *("a\\ b", "'a'\\''b'", '"a\\b \\$x \\\\ \\`"', '"a\\\nb"', "'a\nb'", "a#b", '"a;b && c"', '"it\'s"', '"^a$"'),
        *('"$T -q"', "${T}x", '"${UNSET_HERE:-a b}"', '${UNSET_HERE:-"a"}', "${T:-no}", "'$(x)'", "\"grep 'a$'\""),
    ],
)
def test_quoting_agrees_with_a_real_shell(word):
    text = f"T=py\nTESTE_FINAL={word}\n"
    real = subprocess.run(["sh", "-c", text + 'printf %s "$TESTE_FINAL"'], capture_output=True, text=True, check=True)
    assert shell(text).values == {"done": real.stdout}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("MAX_CICLOS = 4", {"turns": 4}),
        ("MAX_CICLOS= 4", {"turns": 4}),
        ("MAX_CICLOS=${MAX_CICLOS:-4}", {"turns": 4}),
        ("MIN_CICLO=0.5", {"timeout": 30}),
        ("MIN_CICLO=1h", {"timeout": 3600}),
        ("PROTEGIDOS=(a 'b'\n c)", {"protect": ("a", "b", "c")}),
        ('TESTE_RAPIDO="t"; TESTE_FINAL="$TESTE_RAPIDO $HOME"', {"progress": "t", "done": "t ${HOME}"}),
    ],
)
def test_shell_forms(text, values):
    assert shell(text) == (values, [])


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("TESTE_FINAL=$(touch ran)", "only a shell"),
        ('TESTE_FINAL="a `touch ran`"', "only a shell"),
        ("MAX_CICLOS=$((2 * 5))", "only a shell"),
        ("A=$(touch ran); MEM=${A:-1G}", "only a shell"),
        ("MEM=$ELSEWHERE", "no value for $ELSEWHERE"),
        ("TESTE_FINAL=pytest -q", "quotes round"),
        ("TESTE_FINAL=“pytest -q”", "typographic"),
        ("TESTE_FINAL=“pytest”", "typographic"),
        ("test -f x && MEM=1G", "as a command"),
        ("if true; then\nMEM=1G\nfi", "inside a condition"),
        ("f() {\nMEM=1G\n}", "inside a condition"),
        ("cat <<EOF\nMEM=1G it's\nEOF", "not an assignment"),
        ("touch ran", "not an assignment"),
        ("MEM=8", "needs a unit"),
        ("MEM=", "no value"),
        ("ESTAGNACAO=1", "sets it again"),
        pytest.param("A=x\n" + "A=$A$A\n" * 60 + "TESTE_FINAL=$A", "$A", id="doubling"),
    ],
)
def test_what_needs_a_shell_is_listed_and_never_run(tmp_path, monkeypatch, text, why):
    monkeypatch.chdir(tmp_path)
    values, unused = shell(f"{text}\nESTAGNACAO=2")
    assert values == {"stagnation": 2}
    assert any(why in item.why for item in unused)
    assert not list(tmp_path.iterdir())


def test_a_value_that_a_condition_may_change_is_still_listed():
    values, unused = shell("MEM=1G\n[ -n x ] && MEM=2G")
    assert (values, [item.line for item in unused]) == ({"memory": G}, [2])


@pytest.mark.parametrize("text", ["API_KEY=secret", "API_KEY=secret run", "API_KEY = secret", "API_KEY= secret"])
def test_other_variables_values_are_never_shown(text):
    [unused] = shell(text).unused
    assert "API_KEY" in unused.text
    assert "secret" not in str(unused)


def test_an_open_quote_names_its_line():
    with pytest.raises(UsageError, match="line 2: a quote is never closed"):
        shell('MEM=1G\nTESTE_FINAL="pytest\n')


PIECES = [*"\"'`$(){};#\\\n =:-|*,./<15", "MEM=", "PROTEGIDOS=", "TESTE_FINAL=", "${A:-", "if ", "<<E", "min", "G"]
PIECES += ["turnos:", "tempo:", "custo:", "humano:", "memória:", "US$", "por ", "ciclo", "tokens", "<!--", "²"]


@settings(deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES) | st.characters()).map("".join), st.sampled_from([notes.read, shell]))
def test_any_text_is_read_or_explained(text, read):
    try:
        unused = read(text).unused
    except UsageError as fault:
        assert "never closed" in str(fault)
    else:
        assert all(item.why and 1 <= item.line <= text.count("\n") + 1 for item in unused)
