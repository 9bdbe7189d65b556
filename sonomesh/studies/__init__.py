"""Seeded Monte-Carlo experiments. A study is a module with `run(plan: Plan) -> Report`."""

# By name and not by import, so that the command line can list them without loading Dask.
STUDIES = {
    "paper": "sonomesh.studies.paper",
    "accuracy": "sonomesh.studies.accuracy",
    "confidence": "sonomesh.studies.confidence",
    "bandwidth": "sonomesh.studies.bandwidth",
    "speed": "sonomesh.studies.speed",
    "clocks": "sonomesh.studies.clocks",
    "day": "sonomesh.studies.day",
    "plan": "sonomesh.studies.plan",
    "survey": "sonomesh.studies.survey",
    "outdoors": "sonomesh.studies.outdoors",
    "robot": "sonomesh.studies.robot",
    "privacy": "sonomesh.studies.privacy",
}
