"""What UMAP and t-SNE share: starting layouts, duplicate rows and the placing of new rows."""
