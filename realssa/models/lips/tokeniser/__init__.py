"""The parts of DP-LipCoder. Video is batch × frames × rows × columns × channels throughout."""
