"""Each place where we differ from the printed formulas, against simulation. See docs/paper.md."""

import math

import sympy as sp

import cgmt_theory as ct

model = ct.Model(m=200, p=500, k=10, lam=0.01, augmentation=ct.Permutation(50))

if __name__ == "__main__":
    fits, solution = ct.simulate(model, trials=200), ct.solve(model)
    print(f"train_loss, simulated: {fits.train_loss:.3f} ± {fits.stderr.train_loss:.3f}")
    for variant in ("corrected", "printed_square", "printed_lambda"):
        print(f"train_loss, {variant}: {ct.paper.solve_paper_equations(model, variant)['train_loss']:.3f}")

    def error_rate(score, latent):
        return 1 / (1 + sp.exp(sp.sign(score) * latent))

    # Theorem 12 makes the score a positive multiple of the latent, whatever β̂ is.
    as_printed = solution.test_risk(lambda _, latent: error_rate(math.sqrt(solution.variance) * latent, latent))
    print(f"test_error, simulated: {fits.test_error:.3f} ± {fits.stderr.test_error:.3f}")
    print(f"test_error, from overlap and variance: {solution.test_risk(error_rate):.3f}")
    print(f"test_error, from one number as printed: {as_printed:.3f}")
    # Page 94 has p/m → κ/k for the paper's κ = p/n, which would describe a model with k² times fewer features.
    print(f"train_loss, with p/m = κ/k: {ct.solve(model.replace(m=model.m * model.k**2)).train_loss:.3f}")
