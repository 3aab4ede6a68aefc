"""S3 and compatible servers, through botocore."""
