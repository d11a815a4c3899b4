"""A profile that has been opened. The commands and the live view ask it the same questions."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles import experts, grid, layout, strategy, timeline
from railwatch.jobs.profiles.experts import Model
from railwatch.jobs.profiles.model import Op
from railwatch.jobs.profiles.summary import Json
from railwatch.jobs.traces import expert_files, folder, saved
from railwatch.jobs.traces.folder import Progress
from railwatch.util.text import quoted

FOUND = "found"


class Profile:
    def __init__(self, path: Path, progress: Progress = lambda *_: None) -> None:
        self.path, self.job, self._progress = path, folder.load(path, progress), progress
        self.layout = layout.of(self.job, saved.load(path, saved.Chosen).strategy)

    def choose(self, text: str | None) -> None:
        """Remembers a strategy, or with None forgets it."""
        stored = saved.load(self.path, saved.Chosen)
        stored.strategy = None if text is None else strategy.parse(text, self.job.size)
        if stored.strategy:
            layout.require_fit(stored.strategy, self.job)
        saved.save(self.path, stored)
        self.layout = layout.of(self.job, stored.strategy)

    def ops(self, rank: int) -> tuple[list[Op], list[str]]:
        detail, problems = folder.detail(self.job.rank(rank))
        return detail.ops, problems

    def timeline(self, rank: int | None, step: int | None, ranks: Sequence[int] = ()) -> Json:
        """Of that rank's pipeline, or of these ranks. By default the first rank's, in its last step."""
        job, details, problems = self.job, {}, []
        job.require_step(step)
        own = job.rank(next((n for n in ranks if n in job.ranks), min(job.ranks)) if rank is None else rank)
        ranks = ranks or layout.pipeline_of(job, self.layout, own.number)
        for done, number in enumerate(ranks):
            self._progress(done, len(ranks))
            if number in job.ranks:
                details[number], more = folder.detail(job.ranks[number], with_pairs=True)
                lacking = f"rank {number} has no record of its forward and backward operators"
                problems += more or [lacking] * (not details[number].pairs)
        self._progress(len(ranks), len(ranks))
        if not self.layout.stages and len(ranks) == 1:
            problems.append("Its stages are not known: set a strategy, or name one pipeline's ranks.")
        return timeline.of(job, ranks, details, max(own.steps) if step is None else step) | {
            "problems": problems
        }

    def compare(
        self, baseline: "Profile", dimension: str, step: int | None, baseline_step: int | None
    ) -> Json:
        """By this one's strategy, and by the mean step, since two profiles seldom have as many."""
        shared, problems = self.layout, [*self.job.problems, *baseline.job.problems * (baseline is not self)]
        if baseline.job.size > shared.strategy.world:
            if shared.source != "unknown":
                problems.append(
                    f"The baseline has {baseline.job.size:,} ranks. Those beyond this job's are left out."
                )
            else:
                shared = shared._replace(strategy=replace(shared.strategy, dp=baseline.job.size))
        sides = ((self.job, step), (baseline.job, baseline_step))
        return grid.compare(*(grid.arrange(job, shared, dimension, own, True) for job, own in sides)) | {
            "problems": problems
        }


def import_experts(
    path: Path, sources: Sequence[Path], version: str, stage: str | None
) -> dict[str, experts.Load]:
    """A stage's dump replaces its dump, and its deployment its deployment."""
    if not path.is_dir():
        raise RailwatchError(f"{path}: not a folder")
    loads = expert_files.read([each for source in sources for each in expert_files.find(source)], stage)
    stored = saved.load(path, saved.Imported)
    own = stored.versions[version] = stored.versions.pop(version, {})
    for name, load in loads.items():
        before = own.get(name, load)
        counts = load if load.by_slot or load.by_expert else before
        own[name] = replace(counts, deployment=load.deployment or before.deployment)
        if mismatch := own[name].mismatch():
            raise RailwatchError(
                f"this does not fit the version {quoted(version)}, so name another: {mismatch}"
            )
    saved.save(path, stored)
    return loads


def expert_heat(path: Path, version: str | None, stage: str | None, given: Model) -> Json:
    """Of what was imported for the folder, or else is in it. What is given of the model is remembered."""
    stored = saved.load(path, saved.Imported)
    versions = stored.versions
    if not versions:
        if not (files := expert_files.find(path)):
            raise RailwatchError(
                f"{path}: it has no dump of experts' load: add one with `railwatch job import-experts`"
            )
        versions = {FOUND: expert_files.read(files, stage)}
    if (version := version or next(reversed(versions))) not in versions:
        raise RailwatchError(f"it has no version {quoted(version)}: it has {', '.join(versions)}")
    if (stage := stage or min(versions[version])) not in versions[version]:
        raise RailwatchError(f"the version {quoted(version)} has no {stage} data")
    model = replace(stored.model, **{key: value for key, value in asdict(given).items() if value is not None})
    document = experts.heat(versions[version][stage], model)
    if model != stored.model:
        saved.save(path, replace(stored, model=model))
    listed = {name: sorted(own) for name, own in versions.items()}
    return {"version": version, "stage": stage, "versions": listed} | document
