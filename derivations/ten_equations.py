"""The paper's ten equations, corrected, and their reduction to those of Salehi et al. and of Sur and Candès."""

from pathlib import Path

import cgmt_theory as ct

if __name__ == "__main__":
    here = Path(__file__).parent
    (here / "ten_equations.tex").write_text(ct.paper.ten_equations().document())
    (here / "six_equations.tex").write_text(ct.paper.salehi_equations().document())
    (here / "three_equations.tex").write_text(ct.paper.sur_candes_equations().document())
    for augmentation in (ct.Permutation(50), ct.SignFlip(0.2)):
        model = ct.Model(m=200, p=500, k=10, lam=0.01, augmentation=augmentation)
        residuals = ct.paper.ten_residuals(model, ct.paper.paper_unknowns(ct.solve(model)))
        print(f"{augmentation}: the largest relative residual is {abs(residuals).max():.1e}")
