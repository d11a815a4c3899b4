"""A profile that has been opened. The commands and the live view ask it the same questions."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from railwatch.errors import RailwatchError
from railwatch.jobs.places import RankPlace
from railwatch.jobs.profiles import experts, grid, layout, strategy, timeline
from railwatch.jobs.profiles.experts import ModelShape
from railwatch.jobs.profiles.model import Op, ProfiledRank
from railwatch.jobs.profiles.timeline import Timeline
from railwatch.jobs.traces import expert_files, folder, saved
from railwatch.jobs.traces.folder import Progress
from railwatch.util.text import quoted

# The version name of the files in the folder itself.
FOUND = "found"


class Profile:
    """Reads a profile's totals and its saved strategy. Operations are read again when they are asked for."""

    def __init__(self, path: Path, progress: Progress = lambda *_: None) -> None:
        self.path = path
        self.job = folder.load(path, progress)
        self._progress = progress
        self.layout = layout.of(self.job, saved.load(path, saved.SavedStrategy).strategy)

    @property
    def recorded_places(self) -> dict[int, RankPlace]:
        return {n: RankPlace(host=rank.host, device=rank.device) for n, rank in self.job.ranks.items()}

    @property
    def world_size(self) -> int | None:
        """The job's number of ranks, if the profile records it or a strategy gives it."""
        is_known = self.job.world or self.layout.source != "unknown"
        return self.layout.strategy.world if is_known else None

    def choose(self, text: str | None) -> None:
        """Save a strategy for this profile. None deletes the saved one."""
        stored = saved.load(self.path, saved.SavedStrategy)
        stored.strategy = None if text is None else strategy.parse(text, self.job.size)
        if stored.strategy:
            layout.require_fit(stored.strategy, self.job)
        saved.save(self.path, stored)
        self.layout = layout.of(self.job, stored.strategy)

    def ops(self, rank: int) -> tuple[list[Op], list[str]]:
        detail, problems = folder.detail(self.job.rank(rank))
        return detail.ops, problems

    def timeline(self, rank: int | None, step: int | None, ranks: Sequence[int] = ()) -> Timeline:
        """Of that rank's pipeline, or of these ranks. By default the first rank's, in its last step."""
        job = self.job
        job.require_step(step)
        if rank is None:
            rank = next((n for n in ranks if n in job.ranks), min(job.ranks))
        own = job.rank(rank)
        details = {}
        problems = []
        ranks = ranks or layout.pipeline_of(job, self.layout, own.number)
        for done, number in enumerate(ranks):
            self._progress(done, len(ranks))
            if number in job.ranks:
                details[number], more = folder.detail(job.ranks[number], with_pairs=True)
                problems += more
                if not more and not details[number].pairs and not details[number].markers:
                    problems.append(_no_passes(job.ranks[number]))
        self._progress(len(ranks), len(ranks))
        if not self.layout.stages and len(ranks) == 1:
            problems.append("The pipeline stages are not known: set a strategy, or give --ranks.")
        return timeline.of(job, ranks, details, max(own.steps) if step is None else step, problems)

    def compare(
        self, baseline: "Profile", dimension: str, step: int | None, baseline_step: int | None
    ) -> grid.RankGrid:
        """Both use this profile's strategy. Steps are averaged, since one may have more of them."""
        shared = self.layout
        problems = list(self.job.problems)
        if baseline is not self:
            problems += baseline.job.problems
        if baseline.job.size > shared.strategy.world:
            if shared.source != "unknown":
                problems.append(
                    f"The baseline has {baseline.job.size:,} ranks. "
                    f"Only the first {shared.strategy.world:,} are compared."
                )
            else:
                shared = shared._replace(strategy=replace(shared.strategy, dp=baseline.job.size))
        current = grid.arrange(self.job, shared, dimension, step, per_step=True)
        before = grid.arrange(baseline.job, shared, dimension, baseline_step, per_step=True)
        return grid.compare(current, before, problems)


def _no_passes(rank: ProfiledRank) -> str:
    problem = f"rank {rank.number} has no forward and backward operators"
    # Only Ascend's profiler writes a folder for each rank.
    if Path(rank.path).is_dir():
        return (
            f"{problem} or markers in its database or trace_view.json: "
            "record the profile again, with CPU activity or with mstx ranges around the passes"
        )
    return f"{problem}: record the profile again, with CPU activity turned on"


def import_experts(
    path: Path, sources: Sequence[Path], version: str, stage: str | None
) -> dict[str, experts.ExpertLoad]:
    """A new dump replaces the saved dump of the same version and stage. So does a new deployment."""
    if not path.is_dir():
        raise RailwatchError(f"{path}: not a folder")
    loads = expert_files.read([each for source in sources for each in expert_files.find(source)], stage)
    stored = saved.load(path, saved.SavedExperts)
    # The version moves to the end, since the last one is shown by default.
    own = stored.versions.pop(version, {})
    stored.versions[version] = own
    for name, load in loads.items():
        before = own.get(name, load)
        counts = load if load.by_slot or load.by_expert else before
        own[name] = replace(counts, deployment=load.deployment or before.deployment)
        if mismatch := own[name].mismatch():
            raise RailwatchError(
                f"the files do not match version {quoted(version)}: {mismatch}. "
                "Import them as another version"
            )
    saved.save(path, stored)
    return loads


def _expert_data(
    path: Path, stored: saved.SavedExperts, version: str | None, stage: str | None
) -> tuple[dict[str, dict[str, experts.ExpertLoad]], str, str]:
    """The data that was imported for the folder, or else its own files, and the version and stage to show."""
    versions = stored.versions
    if not versions:
        files = expert_files.find(path)
        if not files:
            raise RailwatchError(
                f"{path}: found no expert load dump: add one with `railwatch job import-experts`"
            )
        versions = {FOUND: expert_files.read(files, stage)}
    version = version or next(reversed(versions))
    if version not in versions:
        raise RailwatchError(
            f"the expert data has no version {quoted(version)}: use one of {', '.join(versions)}"
        )
    stage = stage or min(versions[version])
    if stage not in versions[version]:
        raise RailwatchError(f"the version {quoted(version)} has no {stage} data")
    return versions, version, stage


def model_info(path: Path, version: str | None, stage: str | None) -> experts.ModelInfo:
    stored = saved.load(path, saved.SavedExperts)
    versions, version, stage = _expert_data(path, stored, version, stage)
    return experts.model_info(versions[version][stage], version, stage, stored.model)


def expert_heat(path: Path, version: str | None, stage: str | None, given: ModelShape) -> experts.ExpertHeat:
    """`given` is saved."""
    stored = saved.load(path, saved.SavedExperts)
    versions, version, stage = _expert_data(path, stored, version, stage)
    model = replace(stored.model, **{key: value for key, value in asdict(given).items() if value is not None})
    document = experts.heat(versions, version, stage, model)
    if model != stored.model:
        saved.save(path, replace(stored, model=model))
    return document
