# Replace the names in capitals, as cluster/README.md describes, then:
#   ray up cluster/aws.yaml --disable-usage-stats
#   ray exec cluster/aws.yaml 'batchbrew rescore s3://BUCKET/runs --out s3://BUCKET/result \
#       --ray auto --workers 32 --memory-limit 24GB'
#   ray down cluster/aws.yaml
cluster_name: batchbrew
auth_mode: token  # `ray up` sends your ~/.ray/auth_token to the nodes, and makes one if need be
max_workers: 4

provider:
  type: aws
  region: REGION
  use_internal_ips: true  # run `ray up` from inside the VPC, or over a VPN
  cache_stopped_nodes: false  # `ray down` terminates the nodes, and leaves no disks to pay for

auth:
  ssh_user: ubuntu

docker:
  image: IMAGE
  container_name: batchbrew
  run_options: ["--ulimit nofile=65536:65536", "--env AWS_EC2_METADATA_DISABLED=false"]

# Keep SecurityGroupIds on every node type. Without it Ray makes a group with SSH open to all.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the head runs the driver and no actors
    node_config:
      <<: &machine
        InstanceType: m6i.2xlarge  # 8 CPUs, 32 GiB
        ImageId: AMI_ID
        SubnetIds: [SUBNET_ID]
        SecurityGroupIds: [SECURITY_GROUP_ID]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 100, VolumeType: gp3, Encrypted: true}
      IamInstanceProfile: {Name: HEAD_PROFILE}
  worker:
    min_workers: 4
    max_workers: 4
    resources: {CPU: 8}
    node_config:
      <<: *machine
      IamInstanceProfile: {Name: WORKER_PROFILE}

# Runs on each host before the image is pulled: log in to a private registry here.
initialization_commands: []

# The image has everything. Left out, these would get Ray's defaults, which install packages.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address="$RAY_HEAD_IP:6379" --disable-usage-stats
