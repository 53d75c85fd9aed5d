"""What batchbrew writes and stores."""
