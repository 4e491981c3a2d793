# A GPU learner and CPU workers, for KubeRay 1.6 or newer. Push the two images of deploy/Dockerfile, name them below,
# then: kubectl apply -f deploy/rayjob.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: joyride-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: joyride
spec:
  # The driver runs on the head, which has the GPU.
  entrypoint: >-
    joyride train pong --preset impala --run-dir /runs/pong-impala --device cuda --address auto
    --metrics-port 9464 --set layout.metrics_host=0.0.0.0
  # Each retry gets a new cluster, and resumes from the volume.
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  # KubeRay's own submitter has no security context, so the restricted Pod Security level would refuse it.
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: submitter
          image: joyride:cpu
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            limits: { cpu: 500m, memory: 1Gi }
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # its cores are the learner's
      template:
        metadata:
          annotations:
            prometheus.io/scrape: "true"
            prometheus.io/port: "9464"
        spec:
          securityContext: *pod-security
          containers:
            - name: head
              image: joyride:cuda
              securityContext: *container-security
              env:
                # How long `ray job stop` lets the run save. Ray's own default is 3 seconds.
                - { name: RAY_JOB_STOP_WAIT_TIME_S, value: "120" }
              resources:
                limits: { cpu: "8", memory: 32Gi, nvidia.com/gpu: "1" }
              volumeMounts:
                - { name: runs, mountPath: /runs }
                - { name: shared-memory, mountPath: /dev/shm }
          volumes:
            - name: runs
              persistentVolumeClaim: { claimName: joyride-runs }
            - name: shared-memory
              emptyDir: { medium: Memory, sizeLimit: 12Gi }
    workerGroupSpecs:
      - groupName: actors
        replicas: 2  # a CPU for each of the preset's 16 groups; more would be idle
        rayStartParams: {}
        template:
          spec:
            securityContext: *pod-security
            containers:
              - name: worker
                image: joyride:cpu
                securityContext: *container-security
                resources:
                  limits: { cpu: "8", memory: 12Gi }
                volumeMounts:
                  - { name: shared-memory, mountPath: /dev/shm }
            volumes:
              - name: shared-memory
                emptyDir: { medium: Memory, sizeLimit: 4Gi }
