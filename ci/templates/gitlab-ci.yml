# Splits one run over four jobs and judges the whole. Set FLAKELINE_IMAGE to an image built from the Dockerfile
# beside this file, with your client added. A runner that forbids namespaces gives intercept mode.
.flakeline:
  image:
    name: $FLAKELINE_IMAGE
    entrypoint: [""]

flakeline-shard:
  extends: .flakeline
  parallel: 4
  script:
    # A shard's own verdict (1 or 3) does not count; the merged run's does.
    - status=0
    - flakeline run scenario.toml --seed "$CI_PIPELINE_IID" --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --out "shards/$CI_NODE_INDEX" || status=$?
    - case $status in 0 | 1 | 3) ;; *) exit $status ;; esac
  artifacts:
    paths: [shards]

flakeline:
  extends: .flakeline
  needs: [flakeline-shard]
  script:
    - flakeline merge shards/* --out flakeline-results
  artifacts:
    when: always
    paths: [flakeline-results]
    reports:
      junit: flakeline-results/junit.xml
