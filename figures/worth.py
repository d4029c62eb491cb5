"""How many real samples full permutation is worth, and how many copies give most of that."""

from pathlib import Path

import cgmt_theory as ct
from cgmt_theory.render import plots

model = ct.Model(m=200, p=500, lam=0.1, signal=4, augmentation=ct.Permutation(50), average_copies=True)

if __name__ == "__main__":
    copies = (1, 2, 3, 5, 8, 12, 20, 35, 60, 100, 300, 1000)
    rows = [{"k": k, "equivalent_samples": ct.equivalent_samples(model.replace(k=k))} for k in copies]
    enough = ct.enough_copies(model, share=0.9)
    figure, (ax,) = plots.panels()
    ax.semilogx(copies, [row["equivalent_samples"] for row in rows], "o-", ms=3, label="200 originals, permuted")
    ax.axvline(enough, ymin=0.2, color="grey", ls="--", label=f"90% of the benefit: $k$ = {enough}")
    ax.set(xlabel="copies $k$", ylabel="originals with the same test error")
    ax.legend(frameon=False, fontsize="small", loc="lower right")
    plots.save_with_table(figure, Path(__file__).with_suffix(""), rows)
