# Runs four shards as an Indexed Job. It needs an image built from the Dockerfile beside this file, a ConfigMap with
# scenario.toml, and a volume that all pods can write. Afterwards, in any pod with that volume:
#   flakeline merge /results/shard-* --out /results/whole
apiVersion: batch/v1
kind: Job
metadata:
  name: flakeline
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      securityContext:
        fsGroup: 65534
      containers:
        - name: shard
          image: flakeline:latest
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              shard=`expr "$JOB_COMPLETION_INDEX" + 1`
              flakeline run /scenario/scenario.toml --seed 1 --shard "$shard/4" --out "/results/shard-$shard"
              status=$?
              # A shard's own verdict (1 or 3) does not count; the merged run's does.
              case $status in 0 | 1 | 3) ;; *) exit $status ;; esac
          volumeMounts:
            - { name: scenario, mountPath: /scenario }
            - { name: results, mountPath: /results }
      volumes:
        - { name: scenario, configMap: { name: flakeline-scenario } }
        - { name: results, persistentVolumeClaim: { claimName: flakeline-results } }
