"""What every part shares: results, the report page, errors, compilation and progress."""
