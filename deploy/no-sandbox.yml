# Keeps Docker's own confinement of the workers, under which bubblewrap cannot run. See docs/containers.md.
services:
  worker:
    security_opt: !override
      - no-new-privileges=true
