# Eight loops, four at a time. Checked against the Kubernetes schema; no cluster has run it.
# You supply: an image with loopguard, claude and your tests' tools; the Secret `agent-keys`; and the ReadWriteMany
# claim `loops`, with a checkout (and its tetos.toml and PROMPT.md) in each of 0/project to 7/project.
apiVersion: batch/v1
kind: Job
metadata:
  name: agent-loops
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 4
  backoffLimitPerIndex: 6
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
      - action: FailIndex # a cap, a question or a fault: a retry would only spend more. The other loops go on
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
          command: [loopguard, run, --cost, "5", --memory, 3G, --prompt, PROMPT.md]
          args: [--, claude, -p, --allowedTools, "Bash,Edit,Write"]
          workingDir: /loop/project
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: XDG_STATE_HOME # on the volume, so that a new pod keeps the turns and dollars already used
              value: /loop/state
          envFrom:
            - secretRef:
                name: agent-keys
          resources:
            limits:
              memory: 4Gi # above --memory, so that loopguard acts first and says why
          volumeMounts:
            - name: loops
              mountPath: /loop
              subPathExpr: $(INDEX)
      volumes:
        - name: loops
          persistentVolumeClaim:
            claimName: loops
