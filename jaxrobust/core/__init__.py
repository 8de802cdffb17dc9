"""What every other package uses. Nothing here knows an environment, a policy or a study."""
