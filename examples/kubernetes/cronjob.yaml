# One loop each night. Checked against the Kubernetes schema; no cluster has run it.
# You supply: an image with loopguard, claude and your tests' tools; the Secret `agent-keys`; and the claim
# `nightly-loop`, with a checkout (and its tetos.toml and PROMPT.md) in project/.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly-loop
spec:
  schedule: "0 1 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 6
      podFailurePolicy:
        rules:
          - action: Ignore # an evicted pod is replaced, and its run goes on
            onPodConditions:
              - type: DisruptionTarget
                status: "True"
          - action: Count # 75 is "try later"
            onExitCodes:
              containerName: loop
              operator: In
              values: [75]
          - action: FailJob # a cap, a question or a fault: a retry would only spend more
            onExitCodes:
              containerName: loop
              operator: NotIn
              values: [75]
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: loop
              image: your-agent-image
              # With --stay-stopped, the next night calls no agent on a job that is stuck.
              command: [loopguard, run, --stay-stopped, --cost, "5", --memory, 3G, --prompt, PROMPT.md]
              args: [--, claude, -p, --allowedTools, "Bash,Edit,Write"]
              workingDir: /loop/project
              env:
                - name: XDG_STATE_HOME # on the volume, so that a new pod keeps the turns and dollars already used
                  value: /loop/state
              envFrom:
                - secretRef:
                    name: agent-keys
              resources:
                limits:
                  memory: 4Gi # above --memory, so that loopguard acts first and says why
              volumeMounts:
                - name: loop
                  mountPath: /loop
          volumes:
            - name: loop
              persistentVolumeClaim:
                claimName: nightly-loop
