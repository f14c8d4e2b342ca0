"""What every layer shares: errors, settings, threads, labels, graphs and factors."""
