"""The Schönhage-Strassen multiplier of Cilardo and Argenziano."""
