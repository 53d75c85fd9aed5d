# Replace IMAGE, BUCKET and SERVICE_ACCOUNT, then: kubectl apply -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: batchbrew-rescore
spec:
  # --workers is replicas x cpu below. It caps the tasks that run at once.
  # --memory-limit is for each pod. The work folder is inside --out, where all pods see it.
  entrypoint: >-
    batchbrew rescore s3://BUCKET/runs --out s3://BUCKET/result
    --ray auto --workers 32 --memory-limit 24GB
  backoffLimit: 3  # each retry gets a new cluster, and resumes from the work folder
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"  # that of the image; KubeRay refuses token authentication without it
    authOptions:
      mode: token  # KubeRay makes a Secret, and gives it to the pods and the submitter
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # the head runs the driver and no actors
        disable-usage-stats: "true"
      template:
        spec:
          serviceAccountName: SERVICE_ACCOUNT
          securityContext: &unprivileged
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: IMAGE
              env: &quiet
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: "disabled:"}
              securityContext: &confined
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: "4", memory: 32Gi}
                limits: {cpu: "4", memory: 32Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: SERVICE_ACCOUNT
            securityContext: *unprivileged
            containers:
              - name: worker
                image: IMAGE
                env: *quiet
                securityContext: *confined
                resources:
                  requests: {cpu: "8", memory: 32Gi}
                  limits: {cpu: "8", memory: 32Gi}
