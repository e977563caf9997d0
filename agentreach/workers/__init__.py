"""Run tasks and replays on other machines. Temporal carries ids; the state store holds the rest."""
