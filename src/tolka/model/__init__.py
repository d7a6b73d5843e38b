"""The Transformer, written once over the operations that a back end supplies."""
