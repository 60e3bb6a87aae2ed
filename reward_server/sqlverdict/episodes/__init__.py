"""Episodes: the model sends `<sql>`, gets `<observation>`, and ends with `<solution>`."""

from sqlverdict.episodes.episode import Ending, Episode
from sqlverdict.episodes.observations import Vocabulary, observation_text
from sqlverdict.episodes.probes import Probe, arun_probes, run_probes
from sqlverdict.episodes.settings import EpisodeSettings
from sqlverdict.episodes.turns import SOLUTION, episode_instruction

__all__ = [
    "SOLUTION",
    "Ending",
    "Episode",
    "EpisodeSettings",
    "Probe",
    "Vocabulary",
    "arun_probes",
    "episode_instruction",
    "observation_text",
    "run_probes",
]
