"""The law under each expectation, printed from the record that the solver integrates."""

from collections.abc import Sequence

import sympy as sp

from ..augmentations.strength import law_of
from ..basics.tex import Tex, factor, own, tidy
from ..basics.variables import Variable
from ..symbolic import symbols as s
from ..symbolic.laws import BlockLaw, CopiesLaw, Group, Record, Row, RowMean, RowSum
from ..symbolic.pairs import PairsLaw, mix, mixed_curvature, mixed_loss, mixed_slope
from .page import Line, Page, listed
from .subject import Subject

_T, _W, _ETA = own("t"), own("w_0"), own("eta_a")


def write_laws(subject: Subject, page: Page, laws: Sequence[Record]) -> None:
    """A mixture has one for each cluster."""
    for number, law in enumerate(laws, 1):
        page.paragraph()
        sign, name = page.tex.mean(law), f"law{number}" * (len(laws) > 1)
        page.define("E", f"E_{number}")
        if isinstance(law, CopiesLaw):
            _Copies(law, subject, page, name).write(sign)
        elif isinstance(law, PairsLaw):
            _write_pairs(law, page, sign)
        else:
            assert isinstance(law, BlockLaw)
            _write_block(law, subject, page, sign)


def _write_block(law: BlockLaw, subject: Subject, page: Page, sign: str) -> None:
    layout = subject.layout
    whole = "the whole training set, and is divided by $<m>$" if layout.mixed else "one block"
    latents = "the latents $<s>$, one column for each" if layout.mixed or layout.own_labels else "the latent $<s>$"
    given = "" if subject.model.clusters else f", jointly with {latents}"
    page.say(
        f"The mean ${sign}$ is over {whole}{', to which each array of rows now refers' * (not layout.mixed)}. "
        f"{f'Given {subject.draws},' if subject.draws else 'The vector'} $<*w>$ is Gaussian{given}, with",
        defines=["*w"],
    )
    lines: list[Line] = [
        (r"\mathbb{E}\,<*w>", law.mean, "mean"),
        (r"\operatorname{Cov} <*w>", law.covariance, "covariance"),
        *[(r"\operatorname{Cov}[<*w>, <s>]", law.cross, "cross")] * bool(given),
        *[(s.V, law.step, "step")] * page.lacks(s.V),
    ]
    page.show(lines)
    if page.lacks(own("M")):
        page.say("The scores $<*u>$ are the proximal map of the block's loss, and so solve")
        page.show([(s.u, "<*w> + <*V> <*g>", "prox")])


def _values(page: Page, pairs: Sequence[tuple[sp.Symbol, sp.Expr]]) -> list[str]:
    """Defines each symbol by its value."""
    page.define(*(symbol for symbol, _ in pairs))
    return [f"${page.tex(symbol)} = {page.tex(value)}$" for symbol, value in pairs]


def _shared_score(page: Page, label: sp.Expr, variance: sp.Expr, cross: sp.Expr, signal: sp.Expr | None = None) -> str:
    """A clause on w₀ and the label. A `signal` is the variance of a latent other than the original's."""
    tex = page.tex
    page.define(_W)
    if label:
        noise = f", and $<w_0>$ is centred Gaussian with the variance ${tex(variance)}$" if variance != 0 else ""
        return f"$<y> = {int(label):+d}$" + noise
    if variance == 0:
        return "the latent $<s>$ is centred Gaussian, and gives the label $<y>$"
    latent = "<s>" if signal is None else "<s_0>"
    moments = [
        rf"$\operatorname{{Var}} <w_0> = {tex(variance)}$",
        rf"$\operatorname{{Cov}}[<w_0>, {latent}] = {tex(cross)}$",
    ]
    moments += [] if signal is None else [rf"$\operatorname{{Var}} <s_0> = {tex(signal)}$"]
    gives = ", and $<s>$ gives the label $<y>$" * (signal is None)
    return f"$(<w_0>, {latent})$ is centred Gaussian with {listed(moments)}{gives}"


class _Copies:
    def __init__(self, law: CopiesLaw, subject: Subject, page: Page, name: str) -> None:
        """`name` starts the labels of its equations."""
        self.subject = subject
        self.law, self.page, self.tex, self.name = law, page, page.tex, name
        self.shared = law.variance != 0 or law.step != 0
        self._shown = 0

    def write(self, sign: str) -> None:
        law, page = self.law, self.page
        page.define(_T, _ETA, "s_a", "s_0")
        if law.own_labels and not self.shared:
            page.say(f"In ${sign}$ the rows are independent.")
        else:
            score = _shared_score(page, law.label, law.variance, law.cross, law.signal if law.own_labels else None)
            page.say(f"In ${sign}$, {score}.")
        if not law.own_labels and page.is_new("one label"):
            page.say("Every row has $<y_a> = <y>$.")
        if any(row.variance != 0 for row in law.rows) and page.is_new("eta"):
            page.say("The $<eta_a>$ are independent standard normals" + ", independent of $<w_0>$" * self.shared + ".")
        kinds: dict[sp.Tuple, list[Group]] = {}
        for group in law.groups:
            kinds.setdefault(group.types, []).append(group)
        for number, (types, groups) in enumerate(kinds.items()):
            rows = listed(list(map(self._count, groups)))
            drawn = len(types) > 1 and not groups[0].averaged
            page.say(f"{'It also' if number else 'The block'} has {rows}{', of types drawn independently' * drawn}.")
            for row in self._in_order(types):
                start = "In a share ${}$ of them, a row" if groups[0].averaged else "With probability ${}$, such a row"
                self._write_row(row, "Such a row" if row.chance == 1 else start.format(self.tex(row.chance)))
        if self.shared:
            page.say("The rows interact through $<t>$. Together these equations give the block's proximal map:")
            self._write_shared()
        self._write_rest()

    def _in_order(self, types: Sequence[Row]) -> Sequence[Row]:
        """As the setting lists the options, where a kept original has put the unchanged one first."""
        first, *others = self.subject.options.draws
        numbers = [self.subject.number(option) for option, chance in enumerate(first) if chance != 0]
        if others or len(numbers) != len(types):
            return types
        return [row for _, row in sorted(zip(numbers, types, strict=True), key=lambda pair: pair[0])]

    def _count(self, group: Group) -> str:
        """How many rows a group has, and their weight."""
        law, tex = self.law, self.tex
        count = group.negative_count if law.label == -1 else group.positive_count
        weight = f" of weight ${tex(group.weight)}$" * (group.weight != 1)
        if group.averaged:
            return "infinitely many copies" + f" (a share ${tex(count)}$ of all)" * (count != 1) + weight
        if not law.label and count != group.negative_count:
            return f"${tex(count)}$ rows if $<y> = +1$ and ${tex(group.negative_count)}$ if $<y> = -1${weight}"
        kept = self.subject.setting.sizes.kept and self.subject.setting.row_weights is None and group is law.groups[0]
        return ("one row" + " (the original)" * kept if count == 1 else f"${tex(count)}$ rows") + weight

    def _write_row(self, row: Row, start: str) -> None:
        page, tex = self.page, self.tex
        variables = (Variable(x.symbol, x.family.name, tuple(x.parameters), x.symbol.name) for x in row.draws)
        draws = listed([law_of(x, tex) for x in variables])
        facts = listed([*_values(page, row.values), "the score"])
        page.say(f"{start} {f'draws its own strengths, where {draws}, and ' * bool(draws)}has {facts}")
        deviation = sp.Pow(row.variance, sp.S.Half, evaluate=False)
        noise = rf"{tex(deviation)}\,<eta_a>" if row.variance != 0 else ""
        parts = [tex(row.mean) * (row.mean != 0), _times(tex, row.gain * int(self.shared), _T), noise]
        formula = " + ".join(filter(None, [*parts, _times(tex, row.step, s.g)])).replace("+ -", "-") or "0"
        self._shown += 1
        page.show([(own("u_a"), formula, f"{self.name}u{self._shown}")])
        if row.tied:
            page.say("All such rows of a block coincide: they count as one row, with the sum of their weights.")
        if self.law.own_labels:
            variance = tex(tidy((sp.expand(row.gain**2 * self.law.signal) + row.signal).xreplace(tex.shown_as)))
            page.say(
                rf"Its label $<y_a>$ follows a centred Gaussian latent $<s_a>$, with $\operatorname{{Var}} <s_a> = "
                rf"{variance}$ and $\operatorname{{Cov}}[{noise or 0}, <s_a>] = {tex(row.cross)}$."
            )
            if self.shared and self.law.signal != 0:
                rest = f"$<s_a> - {_times(tex, row.gain, own('s_0'))}$"
                page.say(f"Its own part {rest} is independent of the other rows, and of $(<w_0>, <s_0>)$.")
        elif row.cross != 0:
            cross = rf"$\operatorname{{Cov}}[{noise}, <s>] = {tex(row.cross)}$"
            page.say(f"Its noise is jointly Gaussian with the latent, with {cross}.")

    def _write_shared(self) -> None:
        """The equation of the score that the rows share."""
        law = self.law
        gains = {row.gain for row in law.rows}
        gain = s.gain if any(s.gain in dict(row.values) for row in law.rows) else gains.pop()
        sums = {RowMean if group.averaged else RowSum for group in law.groups}
        total = sp.Add(*(kind(gain * s.g) for kind in sums))
        self.page.show([(_T, f"<w_0> + {self.tex(law.step * total)}", f"{self.name}t")])

    def _write_rest(self) -> None:
        """The weight of a block, the curvature of a row, and the mean over infinitely many copies."""
        law, page, tex = self.law, self.page, self.tex
        if law.block_weight != 1 and page.is_new("block weight"):
            page.say(f"The given weight of each row is that of its block, ${tex(law.block_weight)}$.")
        steps = {row.step for row in law.rows}
        step = own("Delta_a") if len(steps) > 1 else steps.pop()
        curvature = tex(own("Lambda_a") / (1 + step * own("Lambda_a")))
        page.say(f"A row's curvature is ${tex(s.h)} = {curvature}$.", defines=[s.h, "y_a"])
        if any(group.averaged for group in law.groups) and page.is_new("bar"):
            page.say(
                "A bar is the mean over the infinitely many copies, given all else: over $<eta_a>$ and all that a copy "
                "draws, with the shares and probabilities stated."
                + " A sum is over the other rows."
                * any(not group.averaged for group in law.groups)
            )


def _times(tex: Tex, weight: sp.Expr, variable: sp.Symbol) -> str:
    """With the random factor last; empty for 0."""
    if weight in (0, 1):
        return tex(variable) if weight else ""
    return rf"{factor(weight, tex)}\,{tex(variable)}"


def mixed_loss_text(loss: str, score: str, weighted: bool) -> str:
    """The loss of a row of mixup, whose score has that name."""
    first, second = ("<omega_y> ", "<omega_y'> ") if weighted else ("", "")
    return f"<zeta> {first}{loss}(<y> <{score}>) + (1 - <zeta>) {second}{loss}(<y>' <{score}>)"


def _write_pairs(law: PairsLaw, page: Page, sign: str) -> None:
    tex, loss = page.tex, page.tex.loss(law.loss)
    page.define(
        _T, s.g, s.h, "u", "eta", "Lambda", "Delta", "upsilon", "E'", mix, mixed_loss, mixed_slope, mixed_curvature
    )
    noisy = any(x.noise != 0 for x in law.originals)
    page.say(f"The mean ${sign}$ is over one original, whose score $<t>$ is a proximal map.")
    for number, x in enumerate(law.originals, 1):
        facts = [
            *_values(page, x.values),
            f"$<Delta> = {tex(x.step)}$",
            *([f"$<upsilon> = {tex(x.noise)}$"] if noisy else []),
        ]
        start = f"With probability ${tex(x.chance)}$" if x.chance != 1 else "Here"
        page.say(f"{start}, {_shared_score(page, x.label, x.variance, x.cross)}; also {listed(facts)}, and")
        page.show([(_T, f"{tex(x.mean + _W)} + <Delta>\\,{tex(s.g)}", f"t{number}")])
    if not page.is_new("partner"):
        page.say("The partner and the mixed rows are as before.")
        return
    partner = listed(["$<t>'$", "$<y>'$", *["$<upsilon>'$"] * noisy])
    page.say(
        f"The mean $<E'>$ is over an independent partner, whose {partner} have the same law, "
        rf"{'and ' * (not noisy)}over ${tex(mix)}$ from $\mathrm{{Beta}}({tex(law.alpha)}, {tex(law.alpha)})$"
        + ", and over a standard normal $<eta>$"
        * noisy
        + f". A mixed row has the score $<u>$ and the loss ${tex(mixed_loss)}$, whose derivatives by $<u>$ are "
        f"${tex(mixed_slope)}$ and ${tex(mixed_curvature)}$:"
    )
    noise = r" + \bigl(<zeta> (1 - <zeta>) (<upsilon> + <upsilon>')\bigr)^{1/2} <eta>" if noisy else ""
    page.show([
        ("<u>", f"<zeta> <t> + (1 - <zeta>) <t>'{noise}", "u"),
        (mixed_loss, mixed_loss_text(loss, "u", (law.positive_weight, law.negative_weight) != (1, 1)), "loss"),
        (s.g, f"-2 <E'>[<zeta> {tex(mixed_slope)}]", "g"),
        ("<Lambda>", f"2 <E'>[<zeta>^2 {tex(mixed_curvature)}]", "Lambda"),
        (s.h, "<Lambda>/(1 + <Delta> <Lambda>)", "h"),
    ])  # fmt: skip
