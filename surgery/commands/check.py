"""The `check` command: describe what a spec would do, without loading any weight."""

from surgery.pipeline.default_gates import select_gates, select_included_patches
from surgery.pipeline.plan import Plan
from surgery.pipeline.preflight import build_plan
from surgery.pipeline.verdict_builder import build_fidelity_gates
from surgery.reporting.summary import describe_sites
from surgery.spec.schema import Spec
from surgery.utils.errors import prefix_error_location

# In float32: the delta, its gradient and the optimizer's state.
_BYTES_PER_TRAINED_WEIGHT = 16


def check_spec(spec: Spec) -> list[str]:
    plan = build_plan(spec)
    base = plan.base
    if base.source.is_local:
        with prefix_error_location(spec.locate_field("model")):
            base.source.fetch_weights(base.directory)
    dtype = str(base.dtype).removeprefix("torch.")
    lines = [f"model: {base.source.id}, {base.layer_count} layers, {dtype} on {base.device}"]
    if spec.model.taught:
        lines.append(f"  first fine-tuned on {spec.model.taught}, unless the result is cached")
    for index, (edit_plan, split) in enumerate(zip(plan.edit_plans, plan.splits, strict=True)):
        lines += [
            f"edits.{index}: {edit_plan.method}",
            *(f"  site: {site}" for site in describe_sites(edit_plan, base.family)),
        ]
        if split and split.texts and (entities := spec.edits[index].target_entities):
            entity_count = sum(len(text.spans) for text in split.annotate_texts(entities.selector))
            lines.append(f"  data: {len(split.texts)} texts, with {entity_count} entities")
        elif split:
            lines.append(f"  data: {len(split.train)} rows to train on, {len(split.held_out)} held out")
        lines.append(f"  fold: {'none' if spec.fold == 'none' else plan.folds.describe(edit_plan)}")
    lines += _describe_gates(plan)
    weight_gib, fitting_gib = base.weight_bytes / 2**30, _estimate_fitting_bytes(plan) / 2**30
    lines.append(
        f"memory: about {weight_gib + fitting_gib:.1f} GiB ({weight_gib:.1f} for weights, "
        f"{fitting_gib:.1f} for fitting), and activations"
    )
    return lines


def _describe_gates(plan: Plan) -> list[str]:
    lines = ["gates:" if plan.spec.uses_default_gates else "gates: the defaults are off"]
    gates = [*select_gates(plan), *build_fidelity_gates(plan)]
    lines += [f"  {gate.kind}: {gate.name} {gate.criterion.describe()}" for gate in gates]
    return lines + [f"  efficacy: {name} passed" for name in select_included_patches(plan)]


def _estimate_fitting_bytes(plan: Plan) -> int:
    model, family = plan.base.meta_model, plan.base.family
    weight_plans = [weight for edit_plan in plan.edit_plans for weight in edit_plan.weights]
    names = {weight.name for weight in weight_plans if weight.entry_count is None}
    if plan.spec.fold != "none":
        sites = [intervention.site for intervention in plan.folds.select_approximate(plan.edit_plans)]
        names |= {f"{family.get_projection_path(site)}.weight" for site in sites if site.point != "values"}
    weights = [model.get_parameter(name) for name in names]
    trained_count = sum(weight.numel() for weight in weights)
    trained_count += sum(weight.entry_count or 0 for weight in weight_plans)
    return (
        sum(4 * family.get_feature_counts(weight)[0] ** 2 for weight in weights)
        + _BYTES_PER_TRAINED_WEIGHT * trained_count
    )
