from pcdc_async import Batch


async def count(batch: Batch) -> None:
    print(f"{len(batch.rows)} rows of {batch.table}")
