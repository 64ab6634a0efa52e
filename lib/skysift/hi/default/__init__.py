"""The default finder: matched filters propose, and trained networks score and mask."""
