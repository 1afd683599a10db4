"""The solver for multinomial L2 logistic regression, on dense vectors or word indicators.

The objective is scikit-learn's: summed cross-entropy plus `penalty / 2 * |W|^2`, with an
unpenalised bias. It is convex, so the result does not depend on a seed. It is minimised by
preconditioned L-BFGS.

Additional loss terms need not be convex. They are added last, with the solution without them as
the warm start.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Tensor

from fairbios.models.linear.lbfgs import InverseHessian, compute_dot
from fairbios.models.linear.problem import (
    LabelledBlocks,
    LogisticProblem,
    LogisticSolution,
    convert_to_probabilities,
)
from fairbios.models.linear.warm_start import estimate_weights
from fairbios.models.training.batch_outputs import BatchOutputs
from fairbios.models.training.loss_terms import LossTerm
from fairbios.models.training.term_gradients import compute_exact_gradients

# Loss terms add curvature that the preconditioner does not model, so they need a longer history.
_HISTORY_SIZE = 5
_TERM_HISTORY_SIZE = 10
_MAX_ITERATIONS = 300
# The solver stops when a Newton step predicts a relative decrease below the tolerance.
_TOLERANCE = 1e-4
_SEARCH_TOLERANCE = 2e-3
_TERM_TOLERANCE = 1e-5
# In units of the features' total variance, so the result is invariant to the scale of the vectors.
_DEFAULT_RELATIVE_PENALTY = 0.3
_PENALTY_FACTOR = 3.0
_MAX_PENALTY_EXPONENT = 10


@dataclass(frozen=True)
class _Iterate:
    """Parameters, with the unpenalised loss and its derivatives at those parameters."""

    theta: Tensor
    """[feature + 1, class]. The last row is the bias for centred features."""
    loss: float
    gradient: Tensor
    curvature: Tensor
    """From `Preconditioner.measure_curvature`, at these parameters or at an earlier iterate."""


def fit_logistic(
    problem: LogisticProblem, penalty: float | None, reference_path: Mapping[int, Tensor] = {}
) -> LogisticSolution:
    """Solve `problem` without its loss terms, with the L2 strength `penalty`.

    If `penalty` is None, it is selected by validation loss. Without validation rows, it is then
    proportional to the total variance of the features. `reference_path` is the `path` of a similar
    problem with the same features, which warm-starts the selection.
    """
    validation, statistics = problem.validation, problem.feature_statistics
    solver = _Solver(problem)
    default_penalty = (float(statistics.eigenvalues.sum()) or 1.0) * _DEFAULT_RELATIVE_PENALTY
    if penalty is not None or validation is None:
        penalty = penalty or default_penalty
        iterate = solver.evaluate_loss(solver.initialise_parameters(penalty))
        iterate = solver.minimise_loss(iterate, penalty, _TOLERANCE)
        return solver.build_solution(iterate.theta, penalty)
    iterate = solver.evaluate_loss(
        reference_path[0] if reference_path else solver.initialise_parameters(default_penalty)
    )
    iterates, exponent = _select_penalty(
        solver, iterate, default_penalty, validation, reference_path
    )
    penalty = default_penalty * _PENALTY_FACTOR**exponent
    iterates[exponent] = solver.minimise_loss(iterates[exponent], penalty, _TOLERANCE)
    path = {key: iterate.theta for key, iterate in iterates.items()}
    return replace(solver.build_solution(path[exponent], penalty), path=path)


def add_loss_terms(problem: LogisticProblem, solution: LogisticSolution) -> LogisticSolution:
    """Solve `problem` with its loss terms, starting from the `solution` of `fit_logistic`."""
    if not problem.terms:
        return solution
    solver, penalty = _Solver(problem, problem.terms), solution.summary["penalty"]
    solver.pass_count = solution.summary["passes"]
    iterate = solver.evaluate_loss(solver.pack_parameters(solution.weight, solution.bias))
    iterate = solver.minimise_loss(iterate, penalty, _TERM_TOLERANCE)
    return solver.build_solution(iterate.theta, penalty)


def _select_penalty(
    solver: _Solver,
    initial_iterate: _Iterate,
    initial_penalty: float,
    validation: LabelledBlocks,
    reference_path: Mapping[int, Tensor],
) -> tuple[dict[int, _Iterate], int]:
    """Return the solution for each exponent tried, and the one-standard-error rule's exponent.

    That is the strongest penalty whose validation loss is within one standard error of the lowest.
    The lowest alone would overfit a small validation set. Each solution warm-starts the next.
    """
    solutions: dict[int, _Iterate] = {}
    row_losses: dict[int, Tensor] = {}

    def evaluate_penalty(exponent: int, previous_exponent: int) -> None:
        warm_start = solutions.get(previous_exponent, initial_iterate)
        if solutions and {exponent, previous_exponent} <= reference_path.keys():
            change = reference_path[exponent] - reference_path[previous_exponent]
            warm_start = solver.evaluate_loss(change.add_(warm_start.theta))
        penalty = initial_penalty * _PENALTY_FACTOR**exponent
        solutions[exponent] = solver.minimise_loss(warm_start, penalty, _SEARCH_TOLERANCE)
        row_losses[exponent] = solver.compute_row_losses(solutions[exponent].theta, validation)

    def is_within_standard_error(exponent: int) -> bool:
        best_losses = min(row_losses.values(), key=lambda losses: float(losses.mean()))
        excess = row_losses[exponent] - best_losses
        return bool(excess.mean() <= excess.std(correction=0) / len(excess) ** 0.5)

    evaluate_penalty(0, 0)
    for exponent in range(-1, -_MAX_PENALTY_EXPONENT - 1, -1):
        evaluate_penalty(exponent, exponent + 1)
        if row_losses[exponent].mean() > row_losses[exponent + 1].mean() - _TOLERANCE:
            break
    for exponent in range(_MAX_PENALTY_EXPONENT):
        if not is_within_standard_error(exponent):
            break
        evaluate_penalty(exponent + 1, exponent)
    return solutions, max(filter(is_within_standard_error, solutions))


class _Solver:
    """Preconditioned L-BFGS for one `LogisticProblem`."""

    def __init__(self, problem: LogisticProblem, terms: Sequence[LossTerm] = ()) -> None:
        self.problem = problem
        self.train, self.validation = problem.train, problem.validation
        self.statistics = problem.feature_statistics
        self.preconditioner = problem.preconditioner
        self.iter_differences = problem.iter_differences
        self.terms = terms
        self.pass_count = 0
        shape = len(self.statistics.mean) + 1, problem.output_count
        self.inverse_hessian = InverseHessian(
            self.statistics.mean.new_empty(shape), _TERM_HISTORY_SIZE if terms else _HISTORY_SIZE
        )

    def build_solution(self, theta: Tensor, penalty: float) -> LogisticSolution:
        """Return the solution with the parameters `theta`."""
        loss = self.validation and float(self.compute_row_losses(theta, self.validation).mean())
        summary = {"penalty": penalty, "validation_loss": loss, "passes": self.pass_count}
        return LogisticSolution(*self.unpack_parameters(theta), summary)

    def initialise_parameters(self, penalty: float) -> Tensor:
        """Return the class priors as the bias, with the weights of `estimate_weights`."""
        weights = None if self.train.weights is None else self.train.weights[:, 0].cpu()
        class_counts = torch.bincount(self.train.targets.cpu(), weights, self.problem.output_count)
        bias = (class_counts / class_counts.sum()).log().to(self.statistics.mean)
        return self.pack_parameters(estimate_weights(self.problem, bias, penalty), bias)

    def pack_parameters(self, weights: Tensor, bias: Tensor) -> Tensor:
        """Invert `unpack_parameters`."""
        return torch.cat([weights, (bias + self.statistics.mean @ weights)[None]])

    def unpack_parameters(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weights, and the bias for uncentred features."""
        return theta[:-1], theta[-1] - self.statistics.mean @ theta[:-1]

    def compute_row_losses(self, theta: Tensor, blocks: LabelledBlocks) -> Tensor:
        """Return the weighted cross-entropy of each row of `blocks`."""
        log_probs = self._compute_logits(theta, blocks).log_softmax(1)
        return -blocks.apply_weights(log_probs.gather(1, blocks.targets[:, None]), slice(None))

    def evaluate_loss(self, theta: Tensor, curvature: Tensor | None = None) -> _Iterate:
        """Compute the unpenalised loss and its gradient, in one pass over the training rows.

        The curvature is measured too, unless `curvature` is passed.
        """
        self.pass_count += 1
        train, gradient = self.train, torch.zeros_like(theta)
        weights, bias = self.unpack_parameters(theta)
        all_logits, term_loss, term_residuals = None, 0.0, None
        if self.terms:
            all_logits = self._compute_logits(theta, train)
            term_loss, term_residuals = self._evaluate_terms(weights, all_logits, gradient)
        log_likelihoods, curvatures, start = [], [], 0
        for block in train.iter_blocks():
            row_slice = slice(start, start := start + block.row_count)
            logits = (
                block.matmat(weights).add_(bias) if all_logits is None else all_logits[row_slice]
            )
            log_probs, targets = logits.log_softmax(1), train.targets[row_slice, None]
            log_likelihoods.append(
                train.apply_weights(log_probs.gather(1, targets), row_slice).sum()
            )
            probabilities = convert_to_probabilities(log_probs)
            if curvature is None:
                weighted_probabilities = train.apply_weights(probabilities, row_slice)
                curvatures.append(
                    self.preconditioner.measure_curvature(
                        probabilities, weighted_probabilities, targets
                    )
                )
            residuals = train.convert_to_residuals(probabilities, row_slice)
            if term_residuals is not None:
                residuals.add_(term_residuals[row_slice], alpha=len(train.row_indices))
            gradient[:-1].add_(block.rmatmat(residuals))
            gradient[-1].add_(residuals.sum(0))
        gradient[:-1].addr_(self.statistics.mean, gradient[-1].clone(), alpha=-1)
        loss = term_loss - float(torch.stack(log_likelihoods).cpu().double().sum())
        if curvature is None:
            curvature = reduce(torch.add, curvatures)
        return _Iterate(theta, loss, gradient, curvature)

    def minimise_loss(self, iterate: _Iterate, penalty: float, tolerance: float) -> _Iterate:
        """Minimise the penalised loss from `iterate`, with a backtracking line search."""

        def add_penalty(iterate: _Iterate) -> tuple[float, Tensor]:
            gradient = iterate.gradient.add(iterate.theta, alpha=penalty)
            gradient[-1] = iterate.gradient[-1]
            return iterate.loss + penalty / 2 * float(iterate.theta[:-1].square().sum()), gradient

        inverse_hessian = self.inverse_hessian
        inverse_hessian.set_penalty(penalty)
        loss, gradient = add_penalty(iterate)
        precondition = self.preconditioner.invert(iterate.curvature, penalty)
        for _ in range(_MAX_ITERATIONS):
            step = inverse_hessian.multiply(gradient, precondition).neg_()
            slope = compute_dot(gradient, step)
            while -slope / 2 > tolerance * loss + 1e-9:
                is_stale = -slope / 2 > self.preconditioner.refresh_threshold * loss
                curvature = None if is_stale else iterate.curvature
                trial = self.evaluate_loss(iterate.theta + step, curvature)
                trial_loss, trial_gradient = add_penalty(trial)
                if trial_loss <= loss + 1e-4 * slope:
                    break
                # Backtrack to the minimum of the quadratic interpolation of both losses.
                step_scale = max(0.1, slope / (2 * (slope + loss - trial_loss)))
                step, slope = step * step_scale, slope * step_scale
            else:
                break
            inverse_hessian.update(step, trial_gradient - gradient)
            if is_stale:
                precondition = self.preconditioner.invert(trial.curvature, penalty)
            iterate, loss, gradient = trial, trial_loss, trial_gradient
        return iterate

    def _compute_logits(self, theta: Tensor, blocks: LabelledBlocks) -> Tensor:
        weights, bias = self.unpack_parameters(theta)
        return torch.cat([block.matmat(weights) for block in blocks.iter_blocks()]).add_(bias)

    def _evaluate_terms(
        self, weights: Tensor, logits: Tensor, gradient: Tensor
    ) -> tuple[float, Tensor]:
        """Return the total of the loss terms, and the gradient of their mean by the `logits`.

        The contribution of the logit differences is added to `gradient` in place.
        """
        train, row_count = self.train, len(self.train.row_indices)
        difference_blocks = self.iter_differences() if self.iter_differences else ()
        differences = [block.matmat(weights) for block in difference_blocks]
        outputs = BatchOutputs(
            train.row_indices,
            train.targets,
            logits,
            torch.cat(differences) if differences else None,
        )
        loss, logit_gradient, difference_gradient = compute_exact_gradients(self.terms, outputs)
        if self.iter_differences and difference_gradient is not None:
            block_gradients = difference_gradient.split(list(map(len, differences)))
            for block, block_gradient in zip(self.iter_differences(), block_gradients, strict=True):
                gradient[:-1] += row_count * block.rmatmat(block_gradient)
        return row_count * loss, logit_gradient
