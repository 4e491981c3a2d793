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
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
          containers:
            - name: head
              image: joyride:cuda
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
        replicas: 4
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext:
              runAsNonRoot: true
              runAsUser: 1000
            containers:
              - name: worker
                image: joyride:cpu
                resources:
                  limits: { cpu: "8", memory: 12Gi }
                volumeMounts:
                  - { name: shared-memory, mountPath: /dev/shm }
            volumes:
              - name: shared-memory
                emptyDir: { medium: Memory, sizeLimit: 4Gi }
